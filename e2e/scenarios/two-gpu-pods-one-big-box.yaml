# yaml-language-server: $schema=../scenario.schema.json
description: Two pods that each want a GPU arrive together. They get two small nodes, and not one big one at twice the price.
tags: [field]
world:
  instanceTypes:
    - {name: g5.xlarge, vcpus: 4, memoryMiB: 16384, price: 1.20, gpu: {count: 1}}
    - {name: g5.12xlarge, vcpus: 48, memoryMiB: 196608, price: 5.70, gpu: {count: 4}}
manifests: [base]
steps:
  - deploy: {name: model, replicas: 2, requests: {cpu: 1, nvidia.com/gpu: 1}}
  - expect:
      within: 2m
      that: [pods: {state: running, count: 2}, instances: {state: launched, count: 2}, cost: {max: 2.40}]
