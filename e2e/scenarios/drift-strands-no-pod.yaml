# yaml-language-server: $schema=../scenario.schema.json
description: >-
  Nodes of unlike shapes drift at once. Each evicted pod's successor is bound to the replacement that was planned
  for it.
tags: [disruption]
world: {catalog: [c6a.2xlarge, r6a.2xlarge]}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {disruption: {consolidateAfter: Never, budgets: [{nodes: 100%}]}}}
  - deploy: {name: compute, replicas: 21, requests: {cpu: 1, memory: 1800Mi}}
  - expect: {within: 2m, that: [pods: {state: running, count: 21}]}
  - deploy: {name: cache, replicas: 21, requests: {cpu: 1, memory: 7Gi}}
  - expect: {within: 2m, that: [pods: {state: running, count: 42}, instances: {count: 6}]}
  - wait: 5s

  - mark: drift
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {within: 3m, that: [instances: {before: drift, count: 0}, pods: {state: running, count: 42}]}
  - expect:
      that:
        - events: {message: ^FailedScheduling, since: drift, count: 0}
        - instances: {since: drift, state: launched, count: 6}
