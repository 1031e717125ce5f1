# yaml-language-server: $schema=../scenario.schema.json
description: A subnet and a security group join the class while nodes are launched. Old nodes are replaced once, and new ones are never marked as drifted.
tags: [field, disruption]
clusters: [sim]
world:
  catalog: [m6a.large]
  subnets: [{zone: us-east-1a, freeAddresses: 500}]
  securityGroups: [{name: nodes}]
manifests: [base]
steps:
  - deploy: {name: web, requests: {cpu: 1500m}}
  - expect: {within: 1m, that: [pods: {state: running}]}
  - mark: change
  - world:
      subnets: [{zone: us-east-1a, freeAddresses: 500}, {zone: us-east-1a, freeAddresses: 9000}]
      securityGroups: [{name: nodes}, {name: extra}]
  - repeat:
      times: 40
      steps:
        - deploy: {name: "web-{n}", requests: {cpu: 1500m}}
        - wait: 3s
  - expect: {within: 20m, that: [instances: {before: change, count: 0}, claims: {condition: {type: Drifted, status: true}, count: 0}]}
  - expect: {within: 2m, that: [pods: {state: running, count: 41}, instances: {count: 41}]}
  - mark: replaced
  # The class is read again within a minute, so at most 21 nodes have the old group, and each is replaced once.
  - expect:
      for: 30m
      that:
        - claims: {condition: {type: Drifted, status: true}, count: 0}
        - instances: {since: replaced, state: launched, count: 0}
        - instances: {state: launched, count: {max: 62}}
