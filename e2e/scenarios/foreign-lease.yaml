# yaml-language-server: $schema=../scenario.schema.json
description: A Lease of the controller's name sits in an unrelated namespace, and nobody renews it. Pods still get nodes.
tags: [safety]
controller: {replicas: 2}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
steps:
  - apply:
      - apiVersion: coordination.k8s.io/v1
        kind: Lease
        metadata: {name: karpenter-leader-election, namespace: team-a}
        spec: {holderIdentity: someone, leaseDurationSeconds: 2000000000}
  - wait: 30s
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
settle: {within: 1m}
