# yaml-language-server: $schema=../scenario.schema.json
description: The spot quota covers five of twenty nodes. The rest run on demand, without a failure for each spot type and zone.
tags: [field]
world:
  catalog: ["c5*.large", "c6*.large", "m5*.large", "m6*.large"]
  quotas: {spot: {standard: 10}}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot, on-demand]}]}}}}
  - deploy: {name: web, replicas: 20, requests: {cpu: 1}, onePerNode: true}
  - expect:
      within: 5m
      that:
        - pods: {state: running, count: 20}
        - instances: {capacityType: spot, count: 5}
        - instances: {capacityType: on-demand, count: 15}
        - calls: {error: MaxSpotInstanceCountExceeded, count: {max: 5}}
