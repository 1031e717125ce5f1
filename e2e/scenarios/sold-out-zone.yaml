# yaml-language-server: $schema=../scenario.schema.json
description: Two of three zones have no capacity. Pods run in the third, and one that is tied to a sold-out zone is told why it waits.
tags: [core]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
faults:
  - {match: {zone: us-east-1a}, error: InsufficientInstanceCapacity}
  - {match: {zone: us-east-1b}, error: InsufficientInstanceCapacity}
steps:
  - deploy: {name: web, replicas: 5, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 2m, that: [pods: {state: running, nodeLabels: {topology.kubernetes.io/zone: us-east-1c}, count: 5}]}
  - deploy: {name: tied, requests: {cpu: 1}, nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}
  - expect: {within: 2m, that: [events: {object: ^pod/default/tied, message: "(?i)capacity|sold out"}]}
  - delete: deployment/*
  - expect: {within: 2m, that: [pods: {count: 0}, instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
