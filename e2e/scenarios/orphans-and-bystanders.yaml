# yaml-language-server: $schema=../scenario.schema.json
description: An instance with this cluster's tags and no claim is collected. Those of other owners are left alone.
clusters: [sim]
world: {catalog: ["m5.*"]}
manifests: [base]
steps:
  - launch: {tags: {Name: database}}
  - launch: {tags: {kubernetes.io/cluster/tenon: owned, "eks:nodegroup-name": system}}
  - launch:
      tags:
        kubernetes.io/cluster/other: owned
        "eks:eks-cluster-name": other
        karpenter.sh/nodepool: default
        karpenter.k8s.aws/ec2nodeclass: default
  - mark: orphan
  - launch:
      tags:
        kubernetes.io/cluster/tenon: owned
        "eks:eks-cluster-name": tenon
        karpenter.sh/nodepool: default
        karpenter.k8s.aws/ec2nodeclass: default
  - expect: {within: 10m, that: [instances: {since: orphan, state: terminated, count: 1}]}
  - expect: {for: 30m, that: [instances: {before: orphan, count: 3}]}
