# yaml-language-server: $schema=../scenario.schema.json
description: The controller dies with a node reserved and none of its pods bound. The next one opens the node.
tags: [binding]
world: {catalog: [c6a.2xlarge, r6a.2xlarge]}
manifests: [base]
steps:
  - apiFault: {request: "POST .*/binding", latency: 20s}
  - deploy: {name: compute, replicas: 7, requests: {cpu: 1, memory: 1800Mi}}
  - deploy: {name: cache, replicas: 7, requests: {cpu: 1, memory: 7Gi}}
  - expect: {within: 1m, that: [nodes: {taint: tenon.sh/reserved}, requests: {request: /binding}]}
  - controller: kill
  - stopFaults: all
  - controller: start
  - expect:
      within: 90s
      that:
        - pods: {state: running, count: 14}
        - nodes: {taint: tenon.sh/reserved, count: 0}
        - nodes: {taint: node.kubernetes.io/unschedulable, count: 0}
