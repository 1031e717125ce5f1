# yaml-language-server: $schema=../scenario.schema.json
description: >-
  The second form of node-too-small. A daemon selects a label that only the running node has, so the estimate
  misses it, and it leaves no room for the pod. One wrong launch is all that it costs.
tags: [founding]
world: {catalog: [c6a.large, c6a.xlarge]}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {startupTaints: [{key: example.com/starting, effect: NoSchedule}]}}}}
  - world: {nodes: {startupTaints: {example.com/starting: 5s}}}
  - deploy:
      name: agent
      kind: DaemonSet
      requests: {cpu: 1200m}
      nodeSelector: {example.com/agent: wanted}
      podSpec: {tolerations: [{operator: Exists}]}
  - patch:
      object: ec2nodeclass/default
      merge:
        spec:
          userData: |
            apiVersion: node.eks.aws/v1alpha1
            kind: NodeConfig
            spec:
              kubelet:
                flags: ["--node-labels=example.com/agent=wanted"]
  - wait: 3s
  - always: [instances: {instanceType: c6a.large, state: launched, count: {max: 1}}]
  - deploy: {name: app, requests: {cpu: 1}}
  - expect:
      within: 3m
      that:
        - pods: {state: running, nodeLabels: {node.kubernetes.io/instance-type: c6a.xlarge}, count: 2}
        - instances: {count: 1}
