# yaml-language-server: $schema=../scenario.schema.json
description: A do-not-disrupt pod lands on a node that is about to go, once just before the taint and once just after. The node lives until the pod ends.
tags: [field, disruption]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - always: [evictions: {count: 0}]

  - say: The decision is made, and the taint is held up on its way
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 2m, that: [pods: {state: running}, claims: {state: running}]}
  - wait: 1m
  - mark: before
  - apiFault: {request: "^PATCH /api/v1/nodes/", latency: 8s}
  - scale: {object: deployment/web, replicas: 0}
  - wait: 7s
  - expect: {that: [nodes: {taint: karpenter.sh/disrupted, count: 0}]}
  - deploy:
      name: before
      kind: Job
      requests: {cpu: 10m}
      annotations: {karpenter.sh/do-not-disrupt: "true", fake-aws.test/run-for: 10m}
      bindTo: {karpenter.sh/nodepool: default}
  - expect: {within: 5s, that: [pods: {labels: {app: before}, state: running}]}
  - stopFaults: all
  - expect: {for: 590s, that: [instances: {count: 1}, instances: {since: before, state: launched, count: 0}]}
  - expect: {within: 5m, that: [pods: {labels: {app: before}, state: finished}]}
  - expect: {within: 10m, that: [instances: {count: 0}]}

  - say: The taint is written, and the claim's deletion is held up
  - scale: {object: deployment/web, replicas: 1}
  - expect: {within: 2m, that: [pods: {state: running}, claims: {state: running}]}
  - wait: 1m
  - mark: after
  - apiFault: {request: "^DELETE .*/nodeclaims/", latency: 8s}
  - scale: {object: deployment/web, replicas: 0}
  - expect: {within: 1m, that: [nodes: {taint: karpenter.sh/disrupted}]}
  - wait: 3s
  - deploy:
      name: after
      kind: Job
      requests: {cpu: 10m}
      annotations: {karpenter.sh/do-not-disrupt: "true", fake-aws.test/run-for: 10m}
      bindTo: {karpenter.sh/nodepool: default}
  - expect: {within: 5s, that: [pods: {labels: {app: after}, state: running}]}
  - stopFaults: all
  - expect: {for: 590s, that: [instances: {count: 1}, instances: {since: after, state: launched, count: 0}]}
  - expect: {within: 5m, that: [pods: {labels: {app: after}, state: finished}]}
  - expect: {within: 10m, that: [instances: {count: 0}]}
