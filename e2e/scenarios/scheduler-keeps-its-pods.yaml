# yaml-language-server: $schema=../scenario.schema.json
description: A pod whose volume has yet to be made, or that is in a pod group, is left to the scheduler.
tags: [binding]
clusters: [sim]
world: {catalog: [c6a.2xlarge]}
manifests:
  - base
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: gp3}, provisioner: ebs.csi.aws.com, volumeBindingMode: WaitForFirstConsumer}
  - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
faults:
  - {instance: {joinsAfter: 20s}}
steps:
  - deploy: {name: store, replicas: 1, requests: {cpu: 2}, podSpec: {volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}
  - deploy: {name: gang, replicas: 2, requests: {cpu: 1}, annotations: {scheduling.k8s.io/group-name: gang}}
  - deploy: {name: web, replicas: 3, requests: {cpu: 1}}
  - expect:
      within: 1m
      that:
        - pods: {state: running, count: 6}
        - instances: {state: launched, count: 1}
        - requests: {request: /pods/web-.*/binding, count: 3}
        - requests: {request: /binding, count: 3}
