name: s-1-shrunk
description: Seed 1 of s, cut down to what fails at least 1 pod running within 1m for web.
seed: 1
world:
  region: us-east-1
  account: "123456789012"
  adoptManifests: false
  cluster:
    name: tenon
    version: "1.34"
    endpoint: https://cluster.eks.fake-aws.test
    serviceCidr: 10.100.0.0/16
    certificateAuthority: ZmFrZSBjZXJ0aWZpY2F0ZSBhdXRob3JpdHkK
  zones: null
  catalog:
  - m6a.large
  instanceTypes: []
  prices: []
  subnets: null
  securityGroups: null
  images: []
  parameters: {}
  roles: null
  instanceProfiles: []
  queues: null
  capacityReservations: []
  placementGroups: []
  pools: []
  quotas:
    onDemand: {}
    spot: {}
  policy: null
  timing:
    running: null
    join: null
    ready: null
    devices: null
    shutdown: null
    consistency: null
    iamPropagation: null
    credentials: null
    nodeRemoval: null
  nodes:
    memoryOverheadPercent: null
    volumeAttachLimit: null
    startupTaints: {}
  clientTokens:
    retryEmptyFleet: false
    replayListsInstances: true
    failureUsesToken: false
    dryRunUsesToken: false
    zonal: false
    refuseAfterTermination: false
    lifetime: 24h
manifests:
- apiVersion: karpenter.k8s.aws/v1
  kind: EC2NodeClass
  metadata:
    name: default
  spec:
    amiSelectorTerms:
    - alias: al2023@latest
    role: KarpenterNodeRole-tenon
    securityGroupSelectorTerms:
    - tags:
        karpenter.sh/discovery: tenon
    subnetSelectorTerms:
    - tags:
        karpenter.sh/discovery: tenon
- apiVersion: karpenter.sh/v1
  kind: NodePool
  metadata:
    name: default
  spec:
    disruption:
      budgets:
      - nodes: 100%
      consolidateAfter: 3s
    template:
      spec:
        nodeClassRef:
          group: karpenter.k8s.aws
          kind: EC2NodeClass
          name: default
        requirements:
        - key: kubernetes.io/arch
          operator: In
          values:
          - amd64
        - key: karpenter.sh/capacity-type
          operator: In
          values:
          - on-demand
steps:
- fault:
    match:
      zone: us-east-1a
    error: InsufficientInstanceCapacity
- deploy:
    name: web
    requests:
      cpu: 1
    nodeSelector:
      topology.kubernetes.io/zone: us-east-1a
- expect:
    within: 1m
    that:
    - pods:
        state: running
        count:
          min: 1
