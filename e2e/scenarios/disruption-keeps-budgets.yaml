# yaml-language-server: $schema=../scenario.schema.json
description: Consolidation, drift and a spot interruption each move pods, and the PodDisruptionBudget never breaks.
tags: [disruption]
world: {catalog: [m6a.large, m6a.xlarge, m6a.2xlarge, m6a.4xlarge]}
controller:
  env: {INTERRUPTION_QUEUE: tenon}
manifests:
  - base
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: web}
    spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
steps:
  - deploy: {name: filler, kind: Pod, requests: {cpu: 11}}
  - deploy: {name: web, replicas: 3, requests: {cpu: 500m}}
  - expect: {within: 2m, that: [pods: {state: running, count: 4}]}
  - always: [pods: {labels: {app: web}, state: running, count: {min: 2}}]

  - say: Consolidation
  - delete: pod/filler
  - expect:
      within: 10m
      that: [instances: {count: 1}, instances: {instanceType: '^m6a\.large', count: 1}, pods: {state: running, count: 3}]

  - say: Drift
  - mark: drift
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]}}}}
  - expect: {within: 3m, that: [instances: {before: drift, count: 0}, pods: {state: running, count: 3}]}

  - say: A spot interruption
  - mark: notice
  - fault: {match: {capacityType: spot}, event: spotInterruption}
  - expect:
      within: 110s
      that:
        - instances: {before: notice, count: 0}
        - pods: {state: running, count: 3}
        - evictions: {since: notice, count: 3}
