# yaml-language-server: $schema=../scenario.schema.json
description: One pool's class has user data that cannot be parsed. The fault shows on it, retries slow down, and the other pool is not delayed.
tags: [field]
clusters: [sim]
world: {catalog: ["m6a.*"]}
manifests:
  - base
  - apiVersion: karpenter.k8s.aws/v1
    kind: EC2NodeClass
    metadata: {name: broken}
    spec:
      role: KarpenterNodeRole-tenon
      amiSelectorTerms: [{alias: bottlerocket@latest}]
      subnetSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
      securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
      userData: "[settings.kubernetes"
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: broken}
    spec:
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: broken}
          requirements: []
steps:
  - deploy: {name: stuck, requests: {cpu: 1}, nodeSelector: {karpenter.sh/nodepool: broken}}
  - expect: {within: 30s, that: [nodeClasses: {name: broken, condition: {status: false, message: "(?i)user ?data"}}]}
  - repeat:
      times: 15
      steps:
        - mark: arrival
        - deploy: {name: "web-{n}", requests: {cpu: 1500m}, nodeSelector: {karpenter.sh/nodepool: default}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
        - expect: {within: 4s, that: [instances: {pool: default, since: arrival}]}
        - wait: 1m
  - expect: {that: [events: {object: ^nodeclaim/broken-, count: {max: 30}}, instances: {pool: broken, state: launched, count: 0}]}
  - patch: {object: ec2nodeclass/broken, remove: [/spec/userData]}
  - expect: {within: 20s, that: [pods: {labels: {app: stuck}, state: running}]}
