# yaml-language-server: $schema=../scenario.schema.json
description: The controller is killed after the cloud has accepted a launch and before the claim records it. The instance is adopted.
tags: [field]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
steps:
  - fault: {match: {action: CreateFleet, dryRun: false}, reply: hold}
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 2m, that: [instances: {count: 1}]}
  - expect: {that: [claims: {count: 1}, claims: {condition: {type: Launched, status: true}, count: 0}]}
  - controller: kill
  - stopFaults: all
  - controller: start
  - expect:
      within: 3m
      that:
        - pods: {state: running, count: 1}
        - claims: {state: running, count: 1}
        - nodes: {count: 1}
        - instances: {state: launched, count: 1}
  - delete: deployment/web
  - expect: {within: 2m, that: [pods: {count: 0}, instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
