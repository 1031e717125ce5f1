# yaml-language-server: $schema=../scenario.schema.json
description: Ten nodes drift under a 10% budget, and replacements are slow. A node that is still starting does not raise the budget to two.
tags: [field, disruption]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - patch: {object: nodepool/default, merge: {spec: {disruption: {budgets: [{nodes: 10%}]}}}}
  - deploy: {name: web, replicas: 10, requests: {cpu: 1500m}}
  - expect: {within: 2m, that: [pods: {state: running, count: 10}, claims: {state: running, count: 10}]}
  - world: {timing: {ready: 5m}}
  - mark: drift
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {release: next}}}}}}
  - expect: {within: 1m, that: [instances: {since: drift}]}
  - expect: {for: 290s, that: [nodes: {taint: karpenter.sh/disrupted, count: {max: 1}}, instances: {since: drift, count: 1}]}
  - expect: {within: 70m, that: [instances: {before: drift, count: 0}, pods: {state: running, count: 10}]}
