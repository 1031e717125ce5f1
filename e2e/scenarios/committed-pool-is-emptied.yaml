# yaml-language-server: $schema=../scenario.schema.json
description: A heavy pool holds what a Savings Plan pays for, up to its limit, and a light pool takes the rest on spot. Consolidation leaves the heavy pool full.
tags: [safety]
clusters: [sim]
profile: aws
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: committed}
    spec:
      weight: 100
      limits: {cpu: 16}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements:
            - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
            - {key: node.kubernetes.io/instance-type, operator: In, values: [c5.2xlarge]}
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: overflow}
    spec:
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements:
            - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
            - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m]}
steps:
  - deploy: {name: web, replicas: 20, requests: {cpu: 1, memory: 1Gi}}
  - expect: {within: 3m, that: [pods: {state: running, count: 20}, instances: {pool: committed, count: 2}]}
  - always: [instances: {pool: committed, count: {min: 2}}]
  - wait: 30m
