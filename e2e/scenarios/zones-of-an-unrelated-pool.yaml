# yaml-language-server: $schema=../scenario.schema.json
description: Pods that are spread over their own pool's three zones all run, though another pool could use six.
tags: [field]
world:
  catalog: [m5.large]
  zones: [us-east-1a, us-east-1b, us-east-1c, us-east-1d, us-east-1e, us-east-1f]
manifests:
  - base
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: narrow}
    spec:
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a, us-east-1b, us-east-1c]}]
steps:
  - deploy:
      name: web
      replicas: 9
      requests: {cpu: 1500m}
      nodeSelector: {karpenter.sh/nodepool: narrow}
      podSpec:
        topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
  - expect:
      within: 2m
      that:
        - pods: {state: running, nodeLabels: {topology.kubernetes.io/zone: us-east-1a}, count: 3}
        - pods: {state: running, nodeLabels: {topology.kubernetes.io/zone: us-east-1b}, count: 3}
        - pods: {state: running, nodeLabels: {topology.kubernetes.io/zone: us-east-1c}, count: 3}
        - instances: {state: launched, count: 9}
