# yaml-language-server: $schema=../scenario.schema.json
description: A pod has preempted the only pod of a node, which takes two minutes to stop. That node is not empty.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests:
  - base
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}
steps:
  - deploy:
      name: victim
      kind: Pod
      requests: {cpu: 1500m}
      annotations: {fake-aws.test/stop-after: 2m}
      podSpec: {terminationGracePeriodSeconds: 300}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}, nodes: {taint: tenon.sh/reserved, count: 0}]}
  - always: [nodes: {taint: karpenter.sh/disrupted, count: 0}]
  - deploy: {name: urgent, kind: Pod, requests: {cpu: 1500m}, podSpec: {priorityClassName: urgent}}
  - expect: {within: 3m, that: [pods: {name: urgent, state: running}, instances: {state: launched, count: 1}]}
