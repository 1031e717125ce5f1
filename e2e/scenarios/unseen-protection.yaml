# yaml-language-server: $schema=../scenario.schema.json
description: A node is marked do-not-disrupt during a move, just as the watch of Nodes stalls. The last check sees the mark.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - wait: 1m
  - scale: {object: deployment/web, replicas: 0}
  - expect: {within: 1m, that: [nodes: {taint: karpenter.sh/disrupted}]}
  - apiFault: {kinds: [nodes], stall: true}
  - patch: {object: node/*, merge: {metadata: {annotations: {karpenter.sh/do-not-disrupt: "true"}}}}
  - expect: {for: 5m, that: [claims: {state: running, count: 1}]}
