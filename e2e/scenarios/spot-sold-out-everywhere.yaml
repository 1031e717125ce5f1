# yaml-language-server: $schema=../scenario.schema.json
description: No spot type of several hundred can be had. The pods are on demand after a few launch calls.
clusters: [sim]
world: {catalog: ["c*", "m*", "r*"]}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}]}}}}
  - fault: {match: {capacityType: spot}, error: InsufficientInstanceCapacity}
  - fault: {match: {action: CreateFleet}, latency: 1s}
  - mark: start
  - deploy: {name: web, replicas: 4, requests: {cpu: 1, memory: 2Gi}}
  - expect:
      within: 20s
      that:
        - pods: {state: running, count: 4}
        - calls: {action: CreateFleet, since: start, count: {max: 10}}
