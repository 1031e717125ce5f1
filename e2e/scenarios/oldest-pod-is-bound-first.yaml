# yaml-language-server: $schema=../scenario.schema.json
description: >-
  The first pod's node is slow, and a later pod's is quick. The first pod takes the quick one, so that no pod
  starves under steady arrivals.
tags: [binding]
clusters: [sim]
world: {catalog: [c6a.large]}
manifests: [base]
faults:
  - {instance: {joinsAfter: 2m}, times: 1}
steps:
  - deploy: {name: web, replicas: 1, requests: {cpu: 1500m}}
  - wait: 10s
  - mark: later
  - scale: {object: deployment/web, replicas: 2}
  - expect: {within: 20s, that: [pods: {before: later, state: running, count: 1}, pods: {state: pending, count: 1}]}
  - expect: {within: 3m, that: [pods: {state: running, count: 2}, instances: {state: launched, count: 2}]}
