# yaml-language-server: $schema=../scenario.schema.json
description: An overlay says that each GPU is shared out in four slices. Four pods run on one node.
clusters: [sim]
world: {catalog: [g4dn.xlarge, m6a.large]}
controller:
  env: {FEATURE_GATES: NodeOverlay=true}
manifests:
  - base
  - apiVersion: karpenter.sh/v1alpha1
    kind: NodeOverlay
    metadata: {name: slices}
    spec:
      capacity: {nvidia.com/gpu.shared: "4"}
      requirements: [{key: karpenter.k8s.aws/instance-gpu-name, operator: In, values: [t4]}]
steps:
  - deploy: {name: infer, replicas: 4, requests: {nvidia.com/gpu.shared: 1}}
  - expect: {within: 1m, that: [pods: {state: running, perNode: true, count: 4}, claims: {ever: true, count: 1}]}
