# yaml-language-server: $schema=../scenario.schema.json
description: >-
  An agent taints a young node for a while, after it has been initialized. Once one such taint has been seen to pass,
  a pod waits for it, also after a restart.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - deploy: {name: first, requests: {cpu: 100m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - patch: {object: node/*, merge: {spec: {taints: [{key: example.com/agent, effect: NoSchedule}]}}}
  - wait: 1m
  - patch: {object: node/*, merge: {spec: {taints: []}}}
  - wait: 1m
  - controller: restart
  - patch: {object: node/*, merge: {spec: {taints: [{key: example.com/agent, effect: NoSchedule}]}}}
  - deploy: {name: second, requests: {cpu: 100m}}
  - wait: 1m
  - patch: {object: node/*, merge: {spec: {taints: []}}}
  - expect: {within: 30s, that: [pods: {state: running, count: 2}, instances: {state: launched, count: 1}]}
