# yaml-language-server: $schema=../scenario.schema.json
description: The scheduler has chosen a node for a pod and waits for the pod's volume. That node is not empty.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests:
  - base
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: slow}, provisioner: slow.example.com, volumeBindingMode: WaitForFirstConsumer}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec: {storageClassName: slow, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
steps:
  - deploy: {name: first, kind: Pod, requests: {cpu: 500m}}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - deploy: {name: store, kind: Pod, podSpec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}
  - wait: 1s
  - delete: pod/first
  - expect: {for: 5m, that: [claims: {state: running, count: 1}, nodes: {taint: karpenter.sh/disrupted, count: 0}]}
  - delete: pod/store
  - expect: {within: 1m, that: [instances: {count: 0}]}
