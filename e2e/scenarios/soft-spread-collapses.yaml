# yaml-language-server: $schema=../scenario.schema.json
description: >-
  Six pods prefer separate hosts and zones, and get them. The pool is then at its CPU limit.
  Consolidation keeps them apart, as it does under a higher limit.
tags: [safety]
clusters: [sim]
world: {catalog: [c6a.xlarge]}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      limits: {cpu: 24}
      disruption: {consolidateAfter: 30s}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements:
            - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
steps:
  - deploy:
      name: web
      replicas: 6
      requests: {cpu: 500m}
      podSpec:
        affinity:
          podAntiAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - {weight: 100, podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: web}}}}
        topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}
  - expect: {within: 1m, that: [pods: {state: running, count: 6}, instances: {count: 6}]}
  - rest: {quietFor: 90s, atMost: 10m}
  - expect:
      that:
        - instances: {count: 6}
        - pods: {nodeLabels: {topology.kubernetes.io/zone: us-east-1a}}
        - pods: {nodeLabels: {topology.kubernetes.io/zone: us-east-1b}}
        - pods: {nodeLabels: {topology.kubernetes.io/zone: us-east-1c}}
