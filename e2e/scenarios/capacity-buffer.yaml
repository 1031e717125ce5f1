# yaml-language-server: $schema=../scenario.schema.json
description: A buffer keeps room for pods that do not exist, and the room goes when the buffer does.
clusters: [sim]
world: {catalog: [m6a.large]}
controller:
  env: {FEATURE_GATES: CapacityBuffer=true}
manifests: [base]
steps:
  - deploy: {name: web, replicas: 2, requests: {cpu: 1500m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 2}]}
  - apply:
      - apiVersion: autoscaling.x-k8s.io/v1beta1
        kind: CapacityBuffer
        metadata: {name: spare, namespace: default}
        spec: {percentage: 100, scalableRef: {apiGroup: apps, kind: Deployment, name: web}}
  - expect: {within: 1m, for: 10m, that: [nodes: {state: running, count: 4}, instances: {state: launched, count: 4}]}
  - delete: capacitybuffer/default/spare
  - expect: {within: 2m, that: [instances: {count: 2}, evictions: {count: 0}]}
