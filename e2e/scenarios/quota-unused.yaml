# yaml-language-server: $schema=../scenario.schema.json
description: 100 pods of 1 CPU meet a quota of 64 vCPUs. Most of the quota is used, and the rest run soon after it is raised.
tags: [safety]
clusters: [sim]
world:
  quotas: {onDemand: {standard: 64}}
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
                - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
                - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
                - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ["2"]}
  - deploy: {name: web, replicas: 100, requests: {cpu: 1, memory: 1Gi}}
  - expect: {within: 1m, that: [pods: {state: running, count: {min: 48}}]}
  - wait: 5m
  - mark: full
  - wait: 20m
  - expect: {that: [calls: {action: CreateFleet, since: full, per: 1m, count: {max: 5}}]}
  - world: {quotas: {onDemand: {standard: 256}}}
  - expect: {within: 3m, that: [pods: {state: running, count: 100}]}
