# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A zone has only a full node, and its new one is slow. The other zones' nodes stay reserved for the pods that a
  hard spread holds back.
tags: [binding]
clusters: [sim]
world: {catalog: [c6a.2xlarge]}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {requirements: [{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a, us-east-1b, us-east-1c]}]}}}}
  - deploy: {name: full, replicas: 1, requests: {cpu: 7}, nodeSelector: {topology.kubernetes.io/zone: us-east-1c}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - fault: {match: {zone: us-east-1c}, instance: {joinsAfter: 1m}}
  - deploy:
      name: web
      replicas: 21
      requests: {cpu: 1}
      podSpec:
        topologySpreadConstraints:
          - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}}}
  - wait: 30s
  - expect: {that: [pods: {labels: {app: web}, state: running, count: 2}, nodes: {taint: tenon.sh/reserved, count: 2}]}
  - expect:
      within: 1m
      that:
        - pods: {state: running, count: 22}
        - instances: {state: launched, count: 4}
        - nodes: {taint: tenon.sh/reserved, count: 0}
        - nodes: {taint: node.kubernetes.io/unschedulable, count: 0}
