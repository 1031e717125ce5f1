# yaml-language-server: $schema=../scenario.schema.json
description: The controller dies while a replacement boots. The next one finishes the rollout, and no pod is evicted twice.
tags: [disruption]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - deploy: {name: web, replicas: 2, requests: {cpu: 1500m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 2}]}
  - fault: {instance: {joinsAfter: 2m}}
  - mark: drift
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {edition: second}}}}}}
  - expect: {within: 1m, that: [instances: {since: drift, count: 2}, nodes: {taint: karpenter.sh/disrupted, count: 2}]}
  - controller: kill
  - controller: start
  - expect:
      within: 5m
      that:
        - instances: {before: drift, count: 0}
        - instances: {since: drift, state: launched, count: 2}
        - pods: {state: running, count: 2}
        - evictions: {count: 2}
