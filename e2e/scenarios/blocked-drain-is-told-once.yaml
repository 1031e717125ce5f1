# yaml-language-server: $schema=../scenario.schema.json
description: A budget holds 30 pods on a node that is deleted. The node gets an event now and then, and not one for each pod.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.2xlarge]}
manifests:
  - base
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: web}
    spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}
steps:
  - deploy: {name: web, replicas: 30, requests: {cpu: 100m}}
  - expect: {within: 1m, that: [pods: {state: running, perNode: true, count: 30}]}
  - delete: node/*
  - wait: 10m
  - expect: {that: [events: {object: ^node/, message: "FailedDraining: PodDisruptionBudget default/web", count: {min: 1, max: 10}}]}
  - delete: poddisruptionbudget/web
