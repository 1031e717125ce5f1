# yaml-language-server: $schema=../../scenario.schema.json
description: 80 services settle, and each then loses 40% of its replicas.
tags: [production]
profile: production
manifests: [../base/class.yaml, cluster]
steps:
  - services: {count: 80}
  - expect: {within: 20m, that: [pods: {state: running}, pods: {state: pending, count: 0}]}
  - mark: running
  - rest: {quietFor: 10m, atMost: 2h}
  - mark: settled
  - scale: {object: deployment/*, factor: 0.6}
  - rest: {quietFor: 10m, atMost: 2h}
  - mark: scaled-in
