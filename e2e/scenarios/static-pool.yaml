# yaml-language-server: $schema=../scenario.schema.json
description: A pool with replicas holds that many nodes, replaces a drifted one new node first, and gives up its empty nodes first.
tags: [disruption]
clusters: [sim]
world: {catalog: [m6a.large]}
controller:
  env: {FEATURE_GATES: StaticCapacity=true}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: fixed}
    spec:
      replicas: 3
      limits: {nodes: 4}
      disruption: {consolidateAfter: 0s, budgets: [{nodes: "1"}]}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
steps:
  - expect: {within: 1m, for: 5m, that: [nodes: {state: running, count: 3}, instances: {state: launched, count: 3}]}

  - say: Drift
  - mark: drift
  - always: [instances: {count: {min: 1, max: 4}}]
  - patch: {object: nodepool/fixed, merge: {spec: {template: {metadata: {labels: {edition: second}}}}}}
  - expect: {for: 5m, that: [nodes: {state: running, count: {min: 3}}]}
  - expect: {that: [instances: {before: drift, count: 0}, nodes: {labels: {edition: second}, count: 3}]}

  - say: Scale-down
  - deploy: {name: web, replicas: 1, requests: {cpu: 1}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - mark: fewer
  - patch: {object: nodepool/fixed, merge: {spec: {replicas: 1}}}
  - expect: {within: 2m, that: [instances: {count: 1}, evictions: {since: fewer, count: 0}]}
