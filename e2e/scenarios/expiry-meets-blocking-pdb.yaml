# yaml-language-server: $schema=../scenario.schema.json
description: An expired node holds a pod whose PodDisruptionBudget allows nothing. The others move, no node is launched for it over and over, and the budget is named.
tags: [field, disruption]
clusters: [sim]
world: {catalog: [m6a.xlarge]}
manifests:
  - base
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: database}
    spec: {maxUnavailable: 0, selector: {matchLabels: {app: database}}}
steps:
  - patch: {object: nodepool/default, merge: {spec: {template: {spec: {expireAfter: 15m}}}}}
  - deploy: {name: database, requests: {cpu: 2}}
  - deploy: {name: web, replicas: 3, requests: {cpu: 500m}}
  - expect: {within: 2m, that: [pods: {state: running, count: 4}, instances: {count: 1}]}
  - mark: original
  - expect:
      within: 17m
      that:
        - pods: {labels: {app: web}, since: original, state: running, count: 3}
        - events: {message: "(?i)(pdb|PodDisruptionBudget).*database"}
  # The node of the other pods expires too, so seven or eight follow each other, and two overlap for a moment.
  - expect:
      for: 105m
      that:
        - pods: {labels: {app: database}, before: original, state: running}
        - instances: {since: original, count: {max: 3}}
        - instances: {since: original, state: launched, count: {max: 16}}
  - patch: {object: poddisruptionbudget/database, merge: {spec: {maxUnavailable: 1}}}
  - expect: {within: 3m, that: [instances: {before: original, count: 0}, pods: {state: running, count: 4}]}
