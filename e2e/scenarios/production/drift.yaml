# yaml-language-server: $schema=../../scenario.schema.json
description: 80 services settle, and then every node drifts.
tags: [production]
profile: production
manifests: [../base/class.yaml, cluster]
steps:
  - services: {count: 80}
  - expect: {within: 20m, that: [pods: {state: running}, pods: {state: pending, count: 0}]}
  - rest: {quietFor: 10m, atMost: 2h}
  - mark: drift
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {within: 3h, that: [instances: {before: drift, count: 0}]}
  - rest: {quietFor: 10m, atMost: 2h}
