# yaml-language-server: $schema=../scenario.schema.json
description: >-
  The node with much memory is ready first. The scheduler would fill it with pods that need little, and strand
  those that it was bought for.
tags: [binding]
world: {catalog: [c6a.2xlarge, r6a.2xlarge]}
manifests: [base]
# All pods wait before the controller starts, so that they share one plan.
controller: {start: false}
faults:
  - {match: {instanceType: "c*"}, instance: {joinsAfter: 30s}}
steps:
  - deploy: {name: compute, replicas: 7, requests: {cpu: 1, memory: 1800Mi}}
  - deploy: {name: cache, replicas: 7, requests: {cpu: 1, memory: 7Gi}}
  - expect: {within: 1m, that: [pods: {condition: {type: PodScheduled, status: false}, count: 14}]}
  - controller: start
  - expect:
      within: 90s
      that:
        - pods: {state: running, count: 14}
        - instances: {state: launched, count: 2}
        - events: {object: ^pod/default/cache, message: "^Scheduled: Successfully assigned default/cache", count: 7}
        - nodes: {taint: tenon.sh/reserved, count: 0}
        - nodes: {taint: node.kubernetes.io/unschedulable, count: 0}
