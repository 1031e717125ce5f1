# yaml-language-server: $schema=../scenario.schema.json
description: A pool is at its CPU limit and its one node drifts. The node is replaced, since what is on its way out does not count against a limit.
tags: [safety]
clusters: [sim]
profile: aws
world: {catalog: [m6a.xlarge], adoptManifests: true}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      limits: {cpu: 4}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
steps:
  - deploy: {name: web, replicas: 2, requests: {cpu: 1}}
  - expect: {within: 3m, that: [pods: {state: running, count: 2}]}
  - mark: old
  - patch: {object: nodepool/default, merge: {spec: {template: {metadata: {labels: {revision: "2"}}}}}}
  - expect: {within: 15m, that: [instances: {before: old, count: 0}, pods: {state: running, count: 2}]}
