# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A node drifts whose pod outranks another. If its replacement were reserved, the scheduler would preempt the other
  pod to make room.
tags: [binding]
clusters: [sim]
world: {catalog: [c6a.large]}
manifests:
  - base
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 1000}
steps:
  - deploy: {name: low, replicas: 1, requests: {cpu: 1500m}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - deploy: {name: high, replicas: 1, requests: {cpu: 1500m}, podSpec: {priorityClassName: high}}
  - expect: {within: 2m, that: [pods: {state: running, count: 2}]}
  - wait: 1m
  - mark: drift
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {within: 3m, for: 1m, that: [pods: {labels: {app: high}, since: drift, state: running, count: 1}]}
  - expect: {that: [pods: {labels: {app: low}, since: drift, ever: true, count: 0}]}
