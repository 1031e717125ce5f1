# yaml-language-server: $schema=../scenario.schema.json
description: A pool that its definition accepts and the controller cannot read is reported, and the other pool works.
clusters: [sim]
world: {catalog: [m6a.large]}
manifests:
  - base
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: eternal}
    spec:
      weight: 100
      template:
        spec:
          expireAfter: 99999999999999999999999h
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: []
steps:
  - deploy: {name: web, replicas: 1, requests: {cpu: 1}}
  - expect:
      within: 30s
      that:
        - pods: {state: running, count: 1}
        - events: {object: eternal, message: "Malformed.*is not a duration"}
