# yaml-language-server: $schema=../scenario.schema.json
description: The cloud retires every node as soon as it runs. Launches back off, although each node comes up.
tags: [safety]
clusters: [sim]
world: {catalog: [c6a.large]}
controller:
  env: {INTERRUPTION_QUEUE: tenon}
manifests: [base]
steps:
  - deploy: {name: web, requests: {cpu: 500m}}
  - fault: {event: scheduledMaintenance, notice: 30s, for: 1h}
  - wait: 1h
  - expect: {that: [instances: {state: launched, count: {max: 40}}]}
