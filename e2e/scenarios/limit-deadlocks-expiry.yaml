# yaml-language-server: $schema=../scenario.schema.json
description: A pool is at its limit, and a node with two replicas under one PodDisruptionBudget expires. Both end up on a new node.
tags: [safety]
clusters: [sim]
profile: aws
world: {catalog: [m6a.xlarge], adoptManifests: true}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      limits: {cpu: 4}
      template:
        spec:
          expireAfter: 2h
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: web}
    spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
steps:
  - deploy: {name: web, replicas: 2, requests: {cpu: 1}}
  - expect: {within: 3m, that: [pods: {state: running, count: 2}]}
  - mark: old
  - wait: 2h
  - expect: {within: 30m, that: [instances: {before: old, count: 0}, pods: {state: running, count: 2}]}
