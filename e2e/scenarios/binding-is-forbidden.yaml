# yaml-language-server: $schema=../scenario.schema.json
description: Without the permission to bind, nodes simply open, and Tenon does not keep asking.
tags: [binding]
world: {catalog: [c6a.2xlarge, r6a.2xlarge]}
manifests: [base]
faults:
  - {match: {instanceType: "c*"}, instance: {joinsAfter: 30s}}
steps:
  - apiFault: {request: "POST .*/binding", status: 403}
  - deploy: {name: compute, replicas: 7, requests: {cpu: 1, memory: 1800Mi}}
  - deploy: {name: cache, replicas: 7, requests: {cpu: 1, memory: 7Gi}}
  - expect:
      within: 3m
      that:
        - pods: {state: running, count: 14}
        - requests: {request: /binding, count: {min: 1, max: 7}}
        - logs: {matching: [cannot bind pods]}
        - nodes: {taint: tenon.sh/reserved, count: 0}
        - nodes: {taint: node.kubernetes.io/unschedulable, count: 0}
