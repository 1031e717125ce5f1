# yaml-language-server: $schema=../scenario.schema.json
description: The API server refuses every write to one node class, so it is never resolved. Other pools launch all the same.
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - apiFault: {request: "^PATCH .*/ec2nodeclasses/locked", status: 403}
  - apply:
      - apiVersion: karpenter.k8s.aws/v1
        kind: EC2NodeClass
        metadata: {name: locked}
        spec:
          role: KarpenterNodeRole-tenon
          amiSelectorTerms: [{alias: al2023@latest}]
          subnetSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
          securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
      - apiVersion: karpenter.sh/v1
        kind: NodePool
        metadata: {name: locked}
        spec:
          weight: 100
          template:
            spec:
              nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: locked}
              requirements: []
  - deploy: {name: web, replicas: 1, requests: {cpu: 1}}
  - expect: {within: 30s, that: [pods: {state: running, count: 1}, instances: {pool: default, count: 1}]}
