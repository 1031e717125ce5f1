# yaml-language-server: $schema=../scenario.schema.json
description: Three nodes have room to spare and can attach five volumes each. Twenty pods with a volume get at least one more node.
tags: [field]
world:
  catalog: ["m6a.*"]
  nodes: {volumeAttachLimit: 5}
manifests:
  - base
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: gp3}
    provisioner: ebs.csi.aws.com
    volumeBindingMode: WaitForFirstConsumer
steps:
  - deploy: {name: web, replicas: 3, requests: {cpu: 100m}, onePerNode: true}
  - expect: {within: 2m, that: [pods: {state: running, count: 3}]}
  - apply:
      - apiVersion: apps/v1
        kind: StatefulSet
        metadata: {name: db}
        spec:
          replicas: 20
          serviceName: db
          podManagementPolicy: Parallel
          selector: {matchLabels: {app: db}}
          template:
            metadata: {labels: {app: db}}
            spec:
              containers: [{name: main, image: pause, resources: {requests: {cpu: 10m}}}]
          volumeClaimTemplates:
            - metadata: {name: data}
              spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  - expect: {within: 2m, that: [pods: {labels: {app: db}, state: running, count: 20}, instances: {count: {min: 4}}]}
