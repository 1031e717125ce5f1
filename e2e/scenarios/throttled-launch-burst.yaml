# yaml-language-server: $schema=../scenario.schema.json
description: Five hundred launches meet two minutes of throttling and then a token bucket. Calls slow down, nothing is taken for sold out, and all launch once.
tags: [field]
clusters: [sim]
world: {catalog: ["m6a.*"]}
manifests: [base]
steps:
  - always:
      - instances: {state: launched, count: {max: 500}}
      - events: {message: "(?i)InsufficientCapacity|sold out", count: 0}
  - fault: {match: {action: CreateFleet, dryRun: false}, error: RequestLimitExceeded, for: 2m}
  - fault: {match: {action: CreateFleet, dryRun: false}, throttle: {burst: 1, perSecond: 0.05}, after: 2m}
  - deploy: {name: web, replicas: 500, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 30s, that: [calls: {error: RequestLimitExceeded}]}
  - wait: 1m
  - mark: second-minute
  - wait: 50s
  - expect:
      that:
        - calls: {action: CreateFleet, since: second-minute, count: {max: 50}}
        - calls: {action: CreateFleet, since: second-minute, per: 100ms, count: {max: 3}}
  - expect: {within: 130s, that: [instances: {count: 500}]}
  - expect: {within: 1m, that: [pods: {state: running, count: 500}]}
