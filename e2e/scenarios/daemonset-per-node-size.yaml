# yaml-language-server: $schema=../scenario.schema.json
description: An agent is small on small nodes and large on large ones. Each type is charged only for the one that would run on it.
tags: [field]
world: {catalog: [m6a.xlarge, m6a.2xlarge, m6a.4xlarge, m6a.8xlarge]}
manifests: [base]
steps:
  - deploy:
      name: small-agent
      kind: DaemonSet
      requests: {cpu: 200m}
      podSpec:
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: karpenter.k8s.aws/instance-cpu, operator: Lt, values: ["9"]}]
  - deploy:
      name: large-agent
      kind: DaemonSet
      requests: {cpu: 3}
      podSpec:
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: karpenter.k8s.aws/instance-cpu, operator: Gt, values: ["8"]}]
  - deploy: {name: small, requests: {cpu: 3}}
  - expect:
      within: 2m
      that: [pods: {state: running, count: 2}, instances: {instanceType: m6a.xlarge}, instances: {state: launched, count: 1}]
  - delete: deployment/small
  - expect: {within: 2m, that: [instances: {count: 0}, pods: {state: running, count: 0}]}
  - deploy: {name: large, requests: {cpu: 14}}
  - expect:
      within: 2m
      that: [pods: {state: running, count: 2}, instances: {instanceType: m6a.8xlarge}, instances: {state: launched, count: 2}]
