# yaml-language-server: $schema=../scenario.schema.json
description: The leader's watches all stall. It yields to the standby, and pods get nodes.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
controller: {replicas: 2}
steps:
  - apiFault: {replica: leader, stall: true}
  - expect: {within: 2m, that: [logs: {matching: [yielding]}]}
  - wait: 5s
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 10s, that: [pods: {state: running, count: 1}]}
