# yaml-language-server: $schema=../../scenario.schema.json
description: 80 services are created at once.
tags: [production]
profile: production
manifests: [../base/class.yaml, cluster]
steps:
  - services: {count: 80}
  - expect: {within: 20m, that: [pods: {state: running}, pods: {state: pending, count: 0}]}
  - mark: running
  - rest: {quietFor: 10m, atMost: 2h}
  - mark: settled
