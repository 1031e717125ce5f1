# yaml-language-server: $schema=../scenario.schema.json
name: demo
description: |
  A real Kubernetes control plane, the Tenon controller and a fake AWS, all on this machine.
  No account is touched, and prices are estimates.
world:
  catalog: ["?6a.2xlarge", "?6a.8xlarge", "?6a.16xlarge"]
  timing: {running: 300ms, join: 600ms, ready: 1s}
manifests:
  - apiVersion: karpenter.k8s.aws/v1
    kind: EC2NodeClass
    metadata: {name: default}
    spec:
      role: KarpenterNodeRole-tenon
      amiSelectorTerms: [{alias: al2023@latest}]
      subnetSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
      securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: default}
    spec:
      disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 1s, budgets: [{nodes: 100%}]}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}]
steps:
  - say: 1. Pods arrive, and there is no node for them
  - deploy: {name: web, replicas: 40, requests: {cpu: 1, memory: 1Gi}}
  - expect: {within: 1m, that: [pods: {state: pending, count: 40}]}
  - expect: {within: 2m, that: [pods: {state: running, count: 40}]}

  - say: 2. The zone that the next pods prefer sells out
  - fault:
      name: no capacity in us-east-1a
      match: {zone: us-east-1a}
      error: InsufficientInstanceCapacity
  - deploy:
      name: cache
      replicas: 6
      requests: {cpu: 3, memory: 24Gi}
      podSpec:
        affinity:
          nodeAffinity:
            preferredDuringSchedulingIgnoredDuringExecution:
              - weight: 100
                preference:
                  matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}]
  - expect: {within: 2m, that: [pods: {state: running, count: 46}]}

  - say: 3. EC2 turns slow as well
  - fault:
      name: every EC2 call takes 1.5 s
      match: {service: ec2}
      latency: 1500ms
  - deploy: {name: batch, replicas: 8, requests: {cpu: 7, memory: 24Gi}}
  - expect: {within: 2m, that: [pods: {state: running, count: 54}]}
  - stopFaults: all

  - say: 4. DNS goes down, and Tenon carries on with the addresses that it knows
  - fault:
      name: every DNS lookup fails
      match: {host: "*"}
      dns: servfail
  - deploy: {name: reports, replicas: 4, requests: {cpu: 14, memory: 16Gi}}
  - expect: {within: 2m, that: [pods: {state: running, count: 58}]}

  - say: 5. DNS is back, the work ends, and so does the bill
  - stopFaults: all
  - delete: deployment/*
  - expect: {within: 2m, that: [instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
settle:
  quietFor: 1s
