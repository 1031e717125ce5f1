# yaml-language-server: $schema=../scenario.schema.json
description: While a replacement boots, one pod's budget runs out and another pod gets do-not-disrupt. The move is called off.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - deploy: {name: a, kind: Pod, requests: {cpu: 500m}}
  - deploy: {name: z, kind: Pod, requests: {cpu: 500m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 2}, claims: {state: running, count: 1}]}
  - fault: {instance: {joinsAfter: 2m}}
  - mark: drift
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {within: 1m, that: [nodes: {taint: karpenter.sh/disrupted}]}
  - apply: [{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: a}, spec: {minAvailable: 1, selector: {matchLabels: {app: a}}}}]
  - patch: {object: pod/z, merge: {metadata: {annotations: {karpenter.sh/do-not-disrupt: "true"}}}}
  - expect: {for: 10m, that: [claims: {before: drift, state: running, count: 1}]}
  - expect: {that: [nodes: {taint: karpenter.sh/disrupted, count: 0}]}
