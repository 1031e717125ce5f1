# yaml-language-server: $schema=../scenario.schema.json
description: A node that waited for its replacement lives five seconds beyond its exclusion from load balancers.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - fault: {instance: {joinsAfter: 6s}}
  - mark: drift
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {within: 1m, that: [instances: {since: drift}]}
  - wait: 5s
  - expect: {within: 3s, for: 4500ms, that: [nodes: {labels: {node.kubernetes.io/exclude-from-external-load-balancers: karpenter}}, instances: {before: drift, count: 1}]}
