# yaml-language-server: $schema=../scenario.schema.json
description: A claim is deleted before the reply to its creation arrives. It counts against no limit, and holds nothing up.
tags: [field]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
steps:
  - patch: {object: nodepool/default, merge: {spec: {limits: {nodes: "1"}}}}
  - apiFault: {request: "^POST .*/nodeclaims$", replyLatency: 5s, times: 1}
  - deploy: {name: first, kind: Pod, requests: {cpu: 1}}
  - expect: {within: 30s, that: [claims: {count: 1}]}
  - delete: pod/first
  - delete: nodeclaim/*
  - wait: 7s
  - mark: later
  - deploy: {name: second, requests: {cpu: 1}}
  - expect: {within: 20s, that: [pods: {state: running, count: 1}, claims: {since: later, count: 1}]}
  - delete: deployment/second
  - expect: {within: 30s, that: [pods: {count: 0}, instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
