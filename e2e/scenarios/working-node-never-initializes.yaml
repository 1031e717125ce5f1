# yaml-language-server: $schema=../scenario.schema.json
description: Nothing removes a startup taint, but the pods tolerate it and run. Their node is not ended for that, least of all under a budget of zero.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large], nodes: {startupTaints: {example.com/warming: 1000h}}}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      disruption: {budgets: [{nodes: "0"}]}
      template:
        spec:
          startupTaints: [{key: example.com/warming, effect: NoSchedule}]
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
steps:
  - deploy: {name: web, requests: {cpu: 1}, podSpec: {tolerations: [{key: example.com/warming, operator: Exists}]}}
  - expect: {within: 5m, that: [pods: {state: running, count: 1}]}
  - always: [evictions: {count: 0}, instances: {state: launched, count: 1}]
  - wait: 3h
