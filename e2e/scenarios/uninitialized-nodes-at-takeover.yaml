# yaml-language-server: $schema=../scenario.schema.json
description: >-
  Working nodes have kept a startup taint for hours when the controller starts. They stay, and a pod that does not
  tolerate the taint is not left waiting for them.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large], nodes: {startupTaints: {example.com/warming: 1000h}}}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {startupTaints: [{key: example.com/warming, effect: NoSchedule}]}}}}
  - deploy:
      name: web
      replicas: 3
      requests: {cpu: 500m}
      onePerNode: true
      podSpec: {tolerations: [{key: example.com/warming, operator: Exists}]}
  - expect: {within: 5m, that: [pods: {state: running, count: 3}]}
  - controller: stop
  - wait: 2h
  - always: [evictions: {count: 0}, instances: {state: terminated, count: 0}]
  - controller: start
  - world: {nodes: {startupTaints: {example.com/warming: 10s}}}
  - deploy: {name: picky, requests: {cpu: 500m}}
  - expect: {within: 2m, for: 1h, that: [pods: {state: running, count: 4}]}
