# yaml-language-server: $schema=../scenario.schema.json
description: Overlays change which type is cheapest, and of two that conflict only the later name applies.
clusters: [sim]
world: {catalog: [c6a.large, m6a.large, r6a.large]}
controller:
  env: {FEATURE_GATES: NodeOverlay=true}
manifests:
  - base
  - apiVersion: karpenter.sh/v1alpha1
    kind: NodeOverlay
    metadata: {name: b-discount}
    spec:
      priceAdjustment: "-90%"
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [r6a.large]}]
  - apiVersion: karpenter.sh/v1alpha1
    kind: NodeOverlay
    metadata: {name: a-penalty}
    spec:
      price: "9"
      requirements: [{key: node.kubernetes.io/instance-type, operator: In, values: [r6a.large]}]
steps:
  - deploy: {name: web, replicas: 1, requests: {cpu: 1}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}, instances: {instanceType: '^r6a', count: 1}]}

  - say: Without the discount, the other overlay applies
  - delete: nodeoverlay/b-discount
  - expect: {within: 5m, that: [instances: {count: 1}, instances: {instanceType: '^c6a', count: 1}]}
