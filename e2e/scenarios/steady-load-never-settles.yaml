# yaml-language-server: $schema=../scenario.schema.json
description: A steady load with soft zone spreads lands on nodes that come up at different times. After a quarter of an hour nothing moves.
tags: [field, disruption]
clusters: [sim]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
faults:
  - {match: {zone: us-east-1b}, instance: {joinsAfter: 25s}}
  - {match: {zone: us-east-1c}, instance: {joinsAfter: 50s}}
steps:
  - patch: {object: nodepool/default, merge: {spec: {disruption: {consolidateAfter: 30s}}}}
  - deploy:
      name: web
      replicas: 24
      requests: {cpu: 500m, memory: 1Gi}
      podSpec:
        topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}
  - deploy:
      name: api
      replicas: 9
      requests: {cpu: 1500m, memory: 2Gi}
      podSpec:
        topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: api}}}
  - deploy:
      name: cache
      replicas: 6
      requests: {cpu: 250m, memory: 6Gi}
      podSpec:
        topologySpreadConstraints:
          - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: cache}}}
  - wait: 15m
  - mark: settled
  - expect:
      for: 1h
      that:
        - pods: {state: running, count: 39}
        - instances: {since: settled, state: launched, count: 0}
        - calls: {action: TerminateInstances, since: settled, count: 0}
        - evictions: {since: settled, count: 0}
