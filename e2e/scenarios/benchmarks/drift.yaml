description: >-
  200 nodes drift under a budget of 20, and each takes a minute to boot. That allows ten minutes at the least,
  and they are all replaced in twelve.
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [../base]
faults:
  - {instance: {joinsAfter: 1m}}
steps:
  - patch: {object: nodepool/default, merge: {spec: {disruption: {budgets: [{nodes: "20"}]}}}}
  - deploy: {name: web, replicas: 400, requests: {cpu: 900m}}
  - expect: {within: 5m, that: [pods: {state: running, count: 400}, instances: {count: 200}]}
  - wait: 1m
  - mark: drift
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect:
      within: 12m
      that:
        - instances: {before: drift, count: 0}
        - pods: {state: running, count: 400}
  - expect: {that: [evictions: {count: 400}, instances: {since: drift, state: launched, count: 200}]}
