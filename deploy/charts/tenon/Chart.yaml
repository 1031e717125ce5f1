apiVersion: v2
name: tenon
description: A Kubernetes node autoscaler that replaces Karpenter in place
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [autoscaling, karpenter, aws]
