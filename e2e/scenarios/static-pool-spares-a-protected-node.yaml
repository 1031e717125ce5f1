# yaml-language-server: $schema=../scenario.schema.json
description: A static pool shrinks. It keeps the empty node that is marked do-not-disrupt, and drains the other.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
controller:
  env: {FEATURE_GATES: StaticCapacity=true}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: fixed}
    spec:
      replicas: 1
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
steps:
  - expect: {within: 1m, that: [claims: {state: running, count: 1}]}
  - patch: {object: node/*, merge: {metadata: {labels: {kept: "yes"}, annotations: {karpenter.sh/do-not-disrupt: "true"}}}}
  - patch: {object: nodepool/fixed, merge: {spec: {replicas: 2}}}
  - deploy:
      name: web
      kind: Pod
      podSpec:
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms: [matchExpressions: [{key: kept, operator: DoesNotExist}]]
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - patch: {object: nodepool/fixed, merge: {spec: {replicas: 1}}}
  - expect: {within: 2m, that: [nodes: {count: 1}, nodes: {labels: {kept: "yes"}, count: 1}]}
