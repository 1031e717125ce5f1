description: >-
  stuck-finalizer at the size of its source: five pools, and thousands of job pods every quarter of an hour while
  one claim cannot be deleted.
clusters: [sim]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests:
  - ../base
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: stuck}
    spec: &spec
      disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 30s, budgets: [{nodes: 100%}]}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          expireAfter: 43200m
          requirements: []
  - {apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: web}, spec: *spec}
  - {apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: short-jobs}, spec: *spec}
  - {apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: long-jobs}, spec: *spec}
steps:
  - deploy: {name: first, requests: {cpu: 1}, nodeSelector: {karpenter.sh/nodepool: stuck}}
  - expect: {within: 2m, that: [claims: {state: running, count: 1}]}
  - apiFault: {request: "^(PATCH|PUT) .*/nodeclaims/stuck-[^/]*$", status: 422}
  - delete: deployment/first
  - expect: {within: 2m, that: [claims: {state: terminating, count: 1}]}
  - always: [claims: {labels: {karpenter.sh/nodepool: stuck}, count: 1}]
  - deploy:
      name: short
      kind: Job
      replicas: 9000
      requests: {cpu: 500m, memory: 1Gi}
      nodeSelector: {karpenter.sh/nodepool: short-jobs}
      annotations: {fake-aws.test/run-for: 3m}
  - expect: {within: 3m, that: [pods: {state: running, count: 9000}]}
  - wait: 13m
  - deploy:
      name: long
      kind: Job
      replicas: 2000
      requests: {cpu: 2, memory: 8Gi}
      nodeSelector: {karpenter.sh/nodepool: long-jobs}
      annotations: {fake-aws.test/run-for: 10m}
  - expect: {within: 1m, that: [pods: {state: running, count: 2000}]}
  - expect: {within: 15m, that: [instances: {count: 0}]}
