# yaml-language-server: $schema=../scenario.schema.json
description: >-
  The standby's watch of Nodes is open and silent while three nodes join, and then the leader stops.
  The new leader keeps all three.
tags: [safety]
world: {catalog: [m6a.large]}
manifests: [base]
controller: {replicas: 2}
steps:
  - apiFault: {kinds: [nodes], replica: standby, stall: true}
  - deploy: {name: web, replicas: 3, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 2m, that: [pods: {state: running, count: 3}, claims: {state: running, count: 3}]}
  - always: [instances: {state: terminated, count: 0}, claims: {state: terminating, count: 0}]
  - mark: failover
  - controller: stopLeader
  - expect: {within: 30s, for: 10s, that: [logs: {matching: ['"leading"'], since: failover}]}
  - expect: {within: 1m, that: [probe: {path: /readyz, status: 503, matching: [nodes]}]}
  - stopFaults: all
  - expect: {within: 1m, that: [probe: {path: /readyz, status: 200}, pods: {state: running, count: 3}]}
