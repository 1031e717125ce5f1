# yaml-language-server: $schema=../scenario.schema.json
description: Both vCPU quotas are zero. The pods are told of the quota, and not of types that have no price.
tags: [safety]
clusters: [sim]
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}]}}}}
  - fault: {match: {capacityType: spot}, quota: 0}
  - fault: {match: {capacityType: on-demand}, quota: 0}
  - deploy: {name: web, replicas: 12, requests: {cpu: 1, memory: 2Gi}}
  - wait: 5m
  - expect:
      that:
        - events: {object: ^pod/default/web, message: "No node can be launched.*vCPU quota", count: {min: 12}}
        - events: {object: ^pod/default/web, message: no price, count: 0}
