# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A drift is undone while its replacement boots, in a pool at its limit. The replacement goes, and only once the old
  node has left its place in the budget.
tags: [safety]
clusters: [sim]
seed: 3
profile: aws
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - patch: {object: nodepool/default, merge: {spec: {limits: {nodes: "2"}, disruption: {budgets: [{nodes: "1"}]}}}}
  - deploy: {name: web, replicas: 2, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 3m, that: [pods: {state: running, count: 2}]}
  - wait: 1m
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: b}}}}}}
  - expect: {within: 1m, that: [instances: {count: 3}]}
  - patch: {object: nodepool/default, remove: [/spec/template/metadata]}
  - expect: {within: 3m, that: [instances: {count: 2}, claims: {count: 2}, evictions: {count: 0}]}
