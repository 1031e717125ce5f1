# yaml-language-server: $schema=../scenario.schema.json
description: The controller dies while the replacement of a node at its pool's limit boots. The pool ends within its limit.
tags: [safety]
clusters: [sim]
world: {catalog: [c6a.large]}
manifests:
  - base/class.yaml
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
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - fault: {match: {action: CreateFleet, dryRun: false}, reply: hold, for: 30s}
  - mark: drift
  - patch: {object: nodepool/committed, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {within: 20s, that: [instances: {since: drift}]}
  - controller: kill
  - patch: {object: nodepool/committed, merge: {spec: {disruption: {consolidateAfter: Never, budgets: [{nodes: "0"}]}}}}
  - controller: start
  - expect: {within: 5m, that: [instances: {count: 1}, nodes: {taint: karpenter.sh/disrupted, count: 0}, evictions: {count: 0}]}
