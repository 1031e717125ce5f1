# yaml-language-server: $schema=../scenario.schema.json
description: >-
  The heavier spot pool is sold out. 250 pods run on the lighter pool within five
  minutes.
tags: [safety]
clusters: [sim]
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: spot}
    spec:
      weight: 100
      disruption: {consolidateAfter: 30s}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements:
            - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
            - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: fallback}
    spec:
      weight: 10
      disruption: {consolidateAfter: 30s}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements:
            - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
            - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
steps:
  - wait: 1m
  - deploy: {name: warm, kind: Job, requests: {cpu: 1}, annotations: {fake-aws.test/run-for: 1s}}
  - wait: 3m
  - fault: {match: {capacityType: spot}, error: InsufficientInstanceCapacity}
  - deploy: {name: web, replicas: 250, requests: {cpu: 1, memory: 2Gi}}
  - expect: {within: 5m, that: [pods: {state: running, count: 250}]}
