# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A tenant holds a Lease of the controller's name, from a pod of that name. Pods still get nodes. Once that pod may
  create NodeClaims it is a real rival, and the controller keeps still and says why.
tags: [safety]
world: {catalog: [m6a.large]}
controller: {replicas: 2}
manifests:
  - base
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: karpenter, namespace: team-a}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: karpenter-0, namespace: team-a, labels: {app: karpenter}}
    spec: {serviceAccountName: karpenter, schedulerName: none, containers: [{name: main, image: pause}]}
  - apiVersion: coordination.k8s.io/v1
    kind: Lease
    metadata: {name: karpenter-leader-election, namespace: team-a}
    spec: {holderIdentity: karpenter-0_1, leaseDurationSeconds: 2000000000}
steps:
  - deploy: {name: web, requests: {cpu: 1500m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - apply:
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRole
        metadata: {name: rival}
        rules: [{apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [create]}]
      - apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        metadata: {name: rival}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rival}
        subjects: [{kind: ServiceAccount, name: karpenter, namespace: team-a}]
  - expect: {within: 1m, that: [probe: {path: /readyz, status: 503, matching: [team-a], count: 2}]}
  - scale: {object: deployment/web, replicas: 2}
  - expect: {for: 5s, that: [claims: {count: 1}]}
  - delete: lease/team-a/karpenter-leader-election
  - expect: {within: 1m, that: [pods: {state: running, count: 2}, probe: {path: /readyz, status: 200, count: 2}]}
settle: {unschedulable: [{app: karpenter}]}
