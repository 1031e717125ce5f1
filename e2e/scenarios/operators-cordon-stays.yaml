# yaml-language-server: $schema=../scenario.schema.json
description: While the controller is down, an operator lifts its cordon from a new node and later sets one. That one stays.
tags: [safety]
world: {catalog: [m6a.large], nodes: {startupTaints: {example.com/warming: 12s}}}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge:
        spec:
          disruption: {consolidateAfter: Never}
          template: {spec: {startupTaints: [{key: example.com/warming, effect: NoSchedule}]}}
  - deploy: {name: agent, kind: DaemonSet}
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 1m, that: [nodes: {taint: node.kubernetes.io/unschedulable}]}
  - controller: stop
  - mark: cordoned
  - patch: {object: node/*, merge: {spec: {unschedulable: false}}}
  - expect: {within: 30s, that: [nodes: {taint: node.kubernetes.io/unschedulable, count: 0}]}
  - patch: {object: node/*, merge: {spec: {unschedulable: true}}}
  - expect: {within: 30s, that: [nodes: {taint: node.kubernetes.io/unschedulable}]}
  - always: [nodes: {before: cordoned, taint: node.kubernetes.io/unschedulable}]
  - controller: start
  - expect: {within: 3m, that: [pods: {labels: {app: web}, state: running}, claims: {state: running, count: 2}]}
