# yaml-language-server: $schema=../scenario.schema.json
description: A watch that stalls, or lags, shows on /readyz within a minute. No node is disrupted until it has caught up.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - deploy: {name: web, replicas: 2, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 1m, that: [pods: {state: running, count: 2}]}
  - mark: first
  - apiFault: {kinds: [poddisruptionbudgets], stall: true}
  - expect: {within: 1m, that: [probe: {path: /readyz, status: 503, matching: [poddisruptionbudgets]}]}
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {for: 10m, that: [nodes: {taint: karpenter.sh/disrupted, count: 0}, evictions: {count: 0}]}
  - say: Pods still get nodes
  - deploy: {name: more, requests: {cpu: 1500m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 3}]}
  - stopFaults: all
  - expect: {within: 2m, that: [instances: {before: first, count: 0}, probe: {path: /readyz, status: 200}]}

  - apiFault: {kinds: [pods], lag: 30s}
  - expect: {within: 1m, for: 5m, that: [probe: {path: /readyz, status: 503, matching: [pods]}]}
