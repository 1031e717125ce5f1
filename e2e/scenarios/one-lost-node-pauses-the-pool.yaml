# yaml-language-server: $schema=../scenario.schema.json
description: Instances die at launch in one zone of three. Pods that need another zone get their nodes in the usual time throughout.
tags: [safety]
clusters: [sim]
profile: aws
world: {catalog: [m6a.large], adoptManifests: true}
manifests:
  - base/class.yaml
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
faults:
  - {match: {zone: us-east-1a}, instance: diesAfterLaunch}
steps:
  - deploy: {name: pinned, requests: {cpu: 1}, nodeSelector: {topology.kubernetes.io/zone: us-east-1a}}
  - wait: 30m
  - repeat:
      times: 4
      steps:
        - deploy: {name: "web-{n}", requests: {cpu: 1500m}, nodeSelector: {topology.kubernetes.io/zone: us-east-1b}}
        - wait: 90s
        - expect: {that: [pods: {state: pending, count: 1}]}
        - wait: 2m
