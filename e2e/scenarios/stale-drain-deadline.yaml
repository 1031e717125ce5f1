# yaml-language-server: $schema=../scenario.schema.json
description: A controller wrote a drain deadline and died before it deleted the claim. A later drain of that node keeps to the pods' budget.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests:
  - base
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}}
steps:
  - deploy: {name: web, replicas: 2, requests: {cpu: 500m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 2}, claims: {state: running, count: 1}]}
  - controller: kill
  - patch:
      object: nodeclaim/*
      merge: {metadata: {annotations: {karpenter.sh/nodeclaim-termination-timestamp: "2027-01-04T00:10:00Z"}}}
  - controller: start
  - wait: 1h
  - mark: drift
  - always: [pods: {state: running, count: {min: 1}}]
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {within: 5m, that: [instances: {before: drift, count: 0}, evictions: {count: 2}]}
