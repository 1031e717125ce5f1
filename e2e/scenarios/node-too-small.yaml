# yaml-language-server: $schema=../scenario.schema.json
description: >-
  By the estimate a pod just fits a c6a.xlarge, but the real node has less memory. One wrong launch is all that
  it costs, and the lesson survives a restart.
tags: [founding]
world: {catalog: [c6a.large, c6a.xlarge, m6a.xlarge]}
manifests: [base]
faults:
  - name: c6a.xlarge comes up with 6757Mi
    match: {instanceType: c6a.xlarge}
    instance: {allocatable: {cpu: 3920m, memory: 6919632Ki, pods: "110"}}
steps:
  - patch:
      object: ec2nodeclass/default
      merge:
        spec:
          kubelet:
            systemReserved: {cpu: 100m, memory: 205Mi}
            kubeReserved: {cpu: 100m, memory: 384Mi}
  - deploy: {name: network, kind: DaemonSet, requests: {cpu: 50m}}
  - deploy: {name: proxy, kind: DaemonSet, requests: {cpu: 100m}}
  - deploy: {name: storage, kind: DaemonSet, requests: {cpu: 100m, memory: 128Mi}}
  - deploy: {name: logs, kind: DaemonSet, requests: {cpu: 100m, memory: 128Mi}}
  - always: [instances: {instanceType: c6a.xlarge, state: launched, count: {max: 1}}]
  - deploy: {name: app, requests: {cpu: 1610m, memory: 6572Mi}}
  - expect:
      within: 2m
      that:
        - pods: {labels: {app: app}, state: running, nodeLabels: {node.kubernetes.io/instance-type: m6a.xlarge}}
        - events: {message: "(?i)c6a.xlarge.*(allocatable|memory)"}
        - instances: {count: 1}

  - say: It still knows after a restart
  - controller: restart
  - delete: deployment/app
  - expect: {within: 2m, that: [instances: {count: 0}]}
  - deploy: {name: again, requests: {cpu: 1610m, memory: 6572Mi}}
  - expect: {within: 2m, that: [pods: {labels: {app: again}, state: running}]}
