# yaml-language-server: $schema=../scenario.schema.json
description: A GPU node is ready after 40 seconds, has its GPU after 2 minutes and loses its startup taint after 4. It is the only one ever launched.
tags: [field]
clusters: [sim]
world:
  catalog: [g5.xlarge]
  timing: {ready: 40s, devices: 2m}
  nodes: {startupTaints: {example.com/driver: 4m}}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {startupTaints: [{key: example.com/driver, effect: NoSchedule}]}}}}
  - always: [instances: {state: launched, count: {max: 1}}]
  - deploy: {name: train, kind: Job, requests: {nvidia.com/gpu: 1}, annotations: {fake-aws.test/run-for: 5m}}
  - expect: {within: 10s, that: [instances: {count: 1}]}
  - expect: {for: 235s, that: [instances: {count: 1}, claims: {condition: {type: Initialized, status: true}, count: 0}]}
  - expect: {within: 30s, that: [claims: {condition: {type: Initialized, status: true}}, pods: {state: running}]}
  - expect: {within: 6m, that: [pods: {state: finished}, instances: {count: 0}]}
