# yaml-language-server: $schema=../scenario.schema.json
description: 1,000 pods find the heavier spot pool sold out everywhere. The lighter pool launches within 20 seconds.
tags: [safety]
clusters: [sim]
profile: aws
world: {quotas: {spot: {standard: 4000}, onDemand: {standard: 4000}}}
manifests:
  - base
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: spot}
    spec:
      weight: 100
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]
steps:
  - wait: 1m
  - fault: {match: {capacityType: spot}, error: InsufficientInstanceCapacity}
  - deploy: {name: web, replicas: 1000, requests: {cpu: 1, memory: 2Gi}}
  - expect: {within: 20s, that: [instances: {pool: default}]}
  - expect: {within: 2m, that: [pods: {state: running, count: 1000}]}
