apiVersion: v2
name: fake-cloud
description: A fake AWS with its own DNS server, whose instances join the cluster as simulated Nodes
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [aws, testing, karpenter]
