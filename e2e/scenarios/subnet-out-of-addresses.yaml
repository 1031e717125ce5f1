# yaml-language-server: $schema=../scenario.schema.json
description: The cheapest zone's subnet is full. Pods run elsewhere, and one that is tied to it is told about the addresses.
tags: [field]
clusters: [sim]
world:
  catalog: ["m6a.*"]
  prices: [{zone: us-east-1a, capacityType: spot, factor: 0.5}]
  subnets: [{zone: us-east-1a, freeAddresses: 0}, {zone: us-east-1b}, {zone: us-east-1c}]
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]}}}}
  - deploy: {name: web, replicas: 10, requests: {cpu: 1}, onePerNode: true}
  - deploy: {name: tied, requests: {cpu: 1}, nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}
  - expect:
      within: 2m
      that:
        - pods: {labels: {app: web}, state: running, count: 10}
        - events: {object: ^pod/default/tied, message: "(?i)addresses"}
  - expect: {for: 10m, that: [pods: {labels: {app: tied}, state: pending}]}
  - world:
      subnets: [{zone: us-east-1a, freeAddresses: 1000}, {zone: us-east-1b}, {zone: us-east-1c}]
  - expect: {within: 5m, that: [pods: {labels: {app: tied}, state: running}]}
