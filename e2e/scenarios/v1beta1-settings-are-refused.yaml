# yaml-language-server: $schema=../scenario.schema.json
description: A pool or a class that still keeps settings in one of Karpenter 1.0's annotations launches nothing, and says what to do.
tags: [safety]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - patch:
      object: nodepool/default
      merge: {metadata: {annotations: {compatibility.karpenter.sh/v1beta1-kubelet-conversion: '{"maxPods": 10}'}}}
  - wait: 1s
  - deploy: {name: web, requests: {cpu: 1}}
  - expect:
      within: 10s
      for: 2m
      that:
        - pools: {condition: {type: Ready, status: false}}
        - events: {object: ^pod/, message: "v1beta1-kubelet-conversion.*kubelet"}
        - claims: {count: 0}
  - patch:
      object: ec2nodeclass/default
      merge: {metadata: {annotations: {compatibility.karpenter.k8s.aws/v1beta1-ubuntu: "amiFamily,blockDeviceMappings"}}}
  - patch: {object: nodepool/default, remove: [/metadata/annotations/compatibility.karpenter.sh~1v1beta1-kubelet-conversion]}
  - expect:
      within: 10s
      for: 2m
      that:
        - nodeClasses: {condition: {status: false, message: "v1beta1-ubuntu.*amiSelectorTerms"}}
        - claims: {count: 0}
  - patch: {object: ec2nodeclass/default, remove: [/metadata/annotations/compatibility.karpenter.k8s.aws~1v1beta1-ubuntu]}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
