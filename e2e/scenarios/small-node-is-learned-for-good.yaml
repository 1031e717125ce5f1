# yaml-language-server: $schema=../scenario.schema.json
description: The only type turns out too small for a pod. That is learned from two nodes, and not again every hour.
tags: [safety]
clusters: [sim]
world: {catalog: [c6a.xlarge]}
manifests: [base]
faults:
  - {instance: {memoryFactor: 0.7}}
steps:
  - deploy: {name: big, requests: {memory: 6Gi}}
  - wait: 6h
  - expect: {that: [instances: {state: launched, count: {max: 2}}]}
settle: {unschedulable: [{app: big}]}
