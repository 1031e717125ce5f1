# yaml-language-server: $schema=../scenario.schema.json
description: >-
  The node of a heavy pool at its limit drifts while that pool's type is sold out. It waits, and is replaced in its own
  pool. It moves to the lighter pool only once its own can no longer hold its pod.
tags: [safety]
clusters: [sim]
world: {catalog: [c6a.large, m6a.large]}
manifests:
  - base
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: committed}
    spec:
      weight: 100
      limits: {cpu: 2}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [c6a.large]}]
steps:
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}, instances: {pool: committed, count: 1}]}
  - fault: {match: {instanceType: c6a.large}, error: InsufficientInstanceCapacity}
  - mark: drift
  - patch: {object: nodepool/committed, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {for: 20m, that: [instances: {pool: default, state: launched, count: 0}, evictions: {count: 0}]}
  - stopFaults: all
  - expect: {within: 25m, that: [instances: {before: drift, count: 0}, instances: {pool: committed, count: 1}]}
  - patch: {object: nodepool/committed, merge: {spec: {template: {spec: {taints: [{key: closed, effect: NoSchedule}]}}}}}
  - expect: {within: 5m, that: [instances: {pool: committed, count: 0}, pods: {state: running, count: 1}]}
