# yaml-language-server: $schema=../scenario.schema.json
description: The leader is killed in the middle of a launch. The standby takes over and adopts the instances.
tags: [core]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
controller: {replicas: 2}
steps:
  - fault: {match: {action: CreateFleet, dryRun: false}, reply: hold}
  - deploy: {name: web, replicas: 3, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 2m, that: [instances: {}]}
  - controller: killLeader
  - stopFaults: all
  - expect: {within: 3m, that: [pods: {state: running, count: 3}, claims: {state: running, count: 3}]}
  - expect: {that: [instances: {state: launched, count: 3}]}
