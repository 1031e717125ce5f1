# yaml-language-server: $schema=../scenario.schema.json
description: Spot is sold out but for the r types, which are the dearest. A spot-only pool finds them, and logs their true prices.
tags: [safety]
clusters: [sim]
profile: aws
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
  - fault: {match: {instanceType: "c*"}, error: InsufficientInstanceCapacity}
  - fault: {match: {instanceType: "m*"}, error: InsufficientInstanceCapacity}
  - deploy: {name: web, replicas: 100, requests: {cpu: 1, memory: 1Gi}}
  - expect: {within: 3m, that: [pods: {state: running, count: 100}]}
  - expect: {that: [logs: {matching: [planned new nodes, 'price_per_hour":\d\d'], count: 0}]}
