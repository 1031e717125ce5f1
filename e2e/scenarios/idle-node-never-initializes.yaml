# yaml-language-server: $schema=../scenario.schema.json
description: A node joins and never turns Ready. Its pod has another node within 25 minutes.
tags: [safety]
clusters: [sim]
profile: aws
world: {catalog: [m6a.large]}
manifests: [base]
faults:
  - {instance: neverReady, times: 1}
steps:
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 25m, that: [pods: {state: running, count: 1}, instances: {count: 1}]}
