# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A spot-only pool has 1,000 pods and no spot anywhere. After five minutes it sends at most five fleets a minute,
  and its pods run within three minutes of capacity returning.
tags: [safety]
clusters: [sim]
profile: aws
world: {quotas: {spot: {standard: 4000}}}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge:
        spec:
          template:
            spec:
              requirements:
                - {key: kubernetes.io/arch, operator: In, values: [amd64]}
                - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
                - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
                - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["2"]}
  - fault: {match: {capacityType: spot}, error: InsufficientInstanceCapacity}
  - deploy: {name: web, replicas: 1000, requests: {cpu: 1, memory: 2Gi}}
  - wait: 5m
  - mark: late
  - wait: 20m
  - expect: {that: [calls: {action: CreateFleet, since: late, per: 1m, count: {min: 1, max: 5}}]}
  - stopFaults: all
  - expect: {within: 3m, that: [pods: {state: running, count: 1000}]}
