# yaml-language-server: $schema=../scenario.schema.json
description: A StatefulSet that is spread over zones goes to zero and back. Each pod gets a node in its volume's zone.
tags: [field]
world: {catalog: ["m6a.*"]}
manifests:
  - base
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: gp3}
    provisioner: ebs.csi.aws.com
    volumeBindingMode: WaitForFirstConsumer
steps:
  - always: [events: {object: ^pod/, message: "No node can be launched|Failed to schedule", count: 0}]
  - apply:
      - apiVersion: apps/v1
        kind: StatefulSet
        metadata: {name: db}
        spec:
          replicas: 5
          serviceName: db
          podManagementPolicy: Parallel
          selector: {matchLabels: {app: db}}
          template:
            metadata: {labels: {app: db}}
            spec:
              containers: [{name: main, image: pause, resources: {requests: {cpu: 1}}}]
              topologySpreadConstraints:
                - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: db}}}
          volumeClaimTemplates:
            - metadata: {name: data}
              spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  - expect: {within: 2m, that: [pods: {state: running, count: 5}]}
  - scale: {object: statefulset/db, replicas: 0}
  - expect: {within: 3m, that: [pods: {count: 0}, instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
  - scale: {object: statefulset/db, replicas: 5}
  - expect: {within: 2m, that: [pods: {state: running, count: 5}]}
