# yaml-language-server: $schema=../scenario.schema.json
description: >-
  A pod that fits many types gets no node, because of its node class. Everything says the true first cause and
  never that resources are short, and fixing the cause is enough. The manifests have the nulls and empty
  lists that Terraform writes.
tags: [founding]
world:
  catalog: ["c6a.*", "m6a.*", "r6a.*"]
  roles:
    - {name: KarpenterNodeRole-tenon}
    - {name: KarpenterControllerRole-tenon, trusts: webIdentity}
  instanceProfiles:
    - {name: nodes, role: KarpenterNodeRole-tenon}
manifests:
  - apiVersion: karpenter.k8s.aws/v1
    kind: EC2NodeClass
    metadata: {name: default, annotations: {}, labels: null}
    spec:
      role: KarpenterControllerRole-tenon
      amiSelectorTerms: [{alias: al2023@latest}]
      subnetSelectorTerms: [{tags: {karpenter.sh/discovery: misspelt}}]
      securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
      blockDeviceMappings: []
      kubelet: {}
      tags: {}
      userData: null
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      limits: {}
      weight: null
      template:
        metadata: {labels: {}, annotations: {}}
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          taints: []
          startupTaints: []
          requirements:
            - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r], minValues: null}
            - {key: karpenter.k8s.aws/instance-cpu, operator: Lt, values: ["49"]}
            - {key: karpenter.k8s.aws/instance-generation, operator: Exists, values: []}
steps:
  - always: [events: {object: ^pod/default/app, message: "(?i)enough resources|too large|no instance type", count: 0}]
  - repeat:
      times: 6
      steps:
        - deploy: {name: "agent-{n}", kind: DaemonSet, requests: {cpu: 130m, memory: 187Mi}}
  - deploy: {name: app, requests: {cpu: 6, memory: 10Gi}}

  - say: The subnet selector matches nothing
  - expect:
      within: 30s
      that:
        - events: {object: ^pod/default/app, message: "(?i)subnet.*misspelt"}
        - pools: {condition: {status: false, message: "(?i)subnet.*misspelt"}}
        - nodeClasses: {condition: {type: SubnetsReady, status: false, message: misspelt}}
        - logs: {matching: ["(?i)subnet.*misspelt"]}

  - say: The role is the controller's own, which EC2 cannot assume
  - patch:
      object: ec2nodeclass/default
      merge: {spec: {subnetSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]}}
  - expect:
      within: 30s
      that:
        - events: {object: ^pod/default/app, message: KarpenterControllerRole-tenon}
        - pools: {condition: {status: false, message: KarpenterControllerRole-tenon}}
        - nodeClasses: {condition: {status: false, message: "KarpenterControllerRole-tenon.*instanceProfile"}}
        - instances: {state: launched, count: 0}

  - say: An instance profile cures it
  - patch: {object: ec2nodeclass/default, merge: {spec: {instanceProfile: nodes}}, remove: [/spec/role]}
  - expect: {within: 1m, that: [pods: {state: running, count: 7}, instances: {state: launched, count: 1}]}
