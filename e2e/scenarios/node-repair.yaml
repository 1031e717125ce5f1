# yaml-language-server: $schema=../scenario.schema.json
description: A node that stays NotReady is replaced after half an hour, and not before.
tags: [disruption]
clusters: [sim]
world: {catalog: [m6a.large]}
controller:
  env: {FEATURE_GATES: NodeRepair=true}
manifests: [base]
steps:
  - patch: {object: nodepool/default, merge: {spec: {disruption: {consolidateAfter: Never}}}}
  - deploy: {name: web, replicas: 5, requests: {cpu: 1500m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 5}]}
  - mark: illness
  - fault: {event: notReady, times: 1}
  - expect: {for: 29m, that: [instances: {before: illness, count: 5}]}
  - expect:
      within: 13m
      that: [instances: {before: illness, count: 4}, pods: {state: running, count: 5}, events: {message: unhealthy}]
