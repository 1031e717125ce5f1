# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A network agent taints each new node until it is up, 45 s after the node is Ready, and the pool does not declare
  that taint. One pod gets one node.
tags: [safety]
clusters: [sim]
profile: aws
world:
  catalog: [m6a.large]
  images: [{id: ami-0agent, name: my-image}]
  nodes: {startupTaints: {node.cilium.io/agent-not-ready: 85s}}
manifests:
  - apiVersion: karpenter.k8s.aws/v1
    kind: EC2NodeClass
    metadata: {name: default}
    spec:
      role: KarpenterNodeRole-tenon
      amiSelectorTerms: [{id: ami-0agent}]
      subnetSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
      securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
      amiFamily: Custom
      userData: |
        apiVersion: node.eks.aws/v1alpha1
        kind: NodeConfig
        spec:
          cluster: {name: tenon, apiServerEndpoint: "https://cluster.eks.fake-aws.test", certificateAuthority: ZmFrZQ==, cidr: 10.100.0.0/16}
          kubelet:
            flags: ["--register-with-taints=karpenter.sh/unregistered:NoExecute,node.cilium.io/agent-not-ready=true:NoSchedule"]
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      disruption: {consolidateAfter: 30s}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements:
            - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
steps:
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 2m, that: [nodes: {taint: node.cilium.io/agent-not-ready}]}
  - expect: {within: 10m, that: [pods: {state: running, count: 1}]}
  - expect: {that: [instances: {state: launched, count: 1}]}
