# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A claim is not launched in time, and then capacity runs out for a quarter of an hour. Probes that find no capacity
  say nothing about nodes, so they do not slow the recovery.
tags: [safety]
clusters: [sim]
world: {catalog: [c6a.large, m6a.large]}
manifests: [base]
steps:
  - fault: {match: {action: CreateFleet, dryRun: false}, error: InvalidParameterValue}
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 10m, that: [events: {object: ^pod/, message: has just failed}]}
  - stopFaults: all
  - fault: {match: {capacityType: on-demand}, error: InsufficientInstanceCapacity}
  - wait: 17m
  - stopFaults: all
  - expect: {within: 90s, that: [pods: {state: running, count: 1}]}
