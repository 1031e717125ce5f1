# yaml-language-server: $schema=../scenario.schema.json
description: A pod's claim names a StorageClass that does not exist. It is told so, gets no node until the class exists, and delays nobody.
tags: [field]
clusters: [sim]
world: {catalog: ["m6a.*"]}
manifests:
  - base
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
steps:
  - deploy: {name: broken, requests: {cpu: 6}, podSpec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 15s, that: [pods: {labels: {app: web}, state: running}, events: {object: ^pod/default/broken, message: gp3}]}
  - expect: {for: 30m, that: [instances: {state: launched, count: 1}]}
  - apply:
      - apiVersion: storage.k8s.io/v1
        kind: StorageClass
        metadata: {name: gp3}
        provisioner: ebs.csi.aws.com
        volumeBindingMode: WaitForFirstConsumer
  - expect: {within: 1m, that: [pods: {state: running, count: 2}]}
