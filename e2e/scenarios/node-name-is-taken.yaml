# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A Node with the name of the next instance is left over from another. The new kubelet takes it over, so the claim
  never finds its Node and is replaced.
clusters: [sim]
world:
  catalog: [m6a.large]
  subnets: [{zone: us-east-1a, cidr: 10.0.0.0/24}]
manifests:
  - base
  - apiVersion: v1
    kind: Node
    metadata: {name: ip-10-0-0-4.ec2.internal}
    spec: {providerID: "aws:///us-east-1a/i-00000000000000000", taints: [{key: left-over, effect: NoSchedule}]}
steps:
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 1m, that: [instances: {count: 1}]}
  - expect: {for: 10m, that: [nodes: {count: 0}]}
  - expect: {within: 10m, that: [pods: {state: running, count: 1}, claims: {ever: true, count: 2}, instances: {count: 1}]}
