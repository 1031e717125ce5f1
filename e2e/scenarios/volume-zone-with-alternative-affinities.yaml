# yaml-language-server: $schema=../scenario.schema.json
description: A pod's volume is in zone b, and a node in zone a matches its second affinity term. The volume's zone binds every term.
tags: [field]
world: {catalog: ["m6a.*"]}
manifests:
  - base
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: data}
    spec:
      capacity: {storage: 1Gi}
      accessModes: [ReadWriteOnce]
      claimRef: {namespace: default, name: data}
      csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}
      nodeAffinity:
        required:
          nodeSelectorTerms:
            - matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1b]}]
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: data}
    spec: {storageClassName: "", volumeName: data, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
steps:
  - deploy: {name: neighbour, requests: {cpu: 100m}, nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}
  - expect: {within: 2m, that: [pods: {state: running, count: 1}, claims: {state: running}]}
  - mark: volume
  - deploy:
      name: database
      requests: {cpu: 100m}
      podSpec:
        volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
        affinity:
          nodeAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              nodeSelectorTerms:
                - matchExpressions: [{key: karpenter.sh/nodepool, operator: In, values: [absent]}]
                - matchExpressions: [{key: karpenter.sh/nodepool, operator: In, values: [default]}]
  - expect:
      within: 1m
      that:
        - pods: {labels: {app: database}, state: running, nodeLabels: {topology.kubernetes.io/zone: us-east-1b}}
        - instances: {since: volume, state: launched, count: 1}
        # A nomination for the neighbour's node would be a second one.
        - events: {object: ^pod/default/database, message: ^Nominated, count: {max: 1}}
