# yaml-language-server: $schema=../scenario.schema.json
description: >-
  Each GPU is advertised as four. Once one such node has been seen, twelve pods that want a slice need three nodes and
  not nine.
tags: [safety]
clusters: [sim]
profile: aws
world: {catalog: [g5.xlarge]}
faults:
  - {match: {instanceType: g5.xlarge}, instance: noDevices}
  - {match: {instanceType: g5.xlarge}, instance: {allocatable: {nvidia.com/gpu: "4"}}}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      disruption: {consolidateAfter: 30s}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements:
            - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
steps:
  - deploy: {name: infer, requests: {cpu: 500m, nvidia.com/gpu: 1}}
  - expect: {within: 3m, that: [pods: {state: running, count: 1}]}
  - scale: {object: deployment/infer, replicas: 4}
  - expect: {within: 1m, that: [pods: {state: running, count: 4}, instances: {state: launched, count: 1}]}
  - scale: {object: deployment/infer, replicas: 12}
  - expect: {within: 3m, that: [pods: {state: running, count: 12}]}
  - expect: {that: [instances: {state: launched, count: 3}]}
