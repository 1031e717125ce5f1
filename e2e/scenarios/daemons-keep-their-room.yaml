# yaml-language-server: $schema=../scenario.schema.json
description: >-
  One node is ready long before the other, with more pods waiting than it holds. Its daemon pods, which have no
  priority to preempt with, still get the room that was planned for them.
world: {catalog: [c6a.large]}
manifests: [base]
faults:
  - {instance: {joinsAfter: 25s}, times: 1}
steps:
  - deploy: {name: logs, kind: DaemonSet, requests: {cpu: 300m}}
  - deploy: {name: metrics, kind: DaemonSet, requests: {cpu: 200m}}
  - deploy: {name: web, replicas: 28, requests: {cpu: 100m}}
  - expect:
      within: 2m
      that:
        - pods: {labels: {app: web}, state: running, count: 28}
        - pods: {state: running, count: 32}
        - instances: {state: launched, count: 2}
        - nodes: {taint: node.kubernetes.io/unschedulable, count: 0}
