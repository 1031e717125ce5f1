# yaml-language-server: $schema=../scenario.schema.json
description: The API server is slow, then throttles, then is cut off. The controller catches up on what it missed.
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
steps:
  - apiFault: {latency: 300ms}
  - apiFault: {request: "^(POST|PATCH) .*nodeclaims", status: 429, times: 4}
  - deploy: {name: web, replicas: 2, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 2m, that: [pods: {state: running, count: 2}]}
  - apiFault: {cut: true}
  - delete: deployment/web
  - deploy: {name: big, requests: {cpu: 12}}
  - wait: 4s
  - stopFaults: all
  - expect: {within: 3m, that: [pods: {state: running, count: 1}, instances: {count: 1}]}
