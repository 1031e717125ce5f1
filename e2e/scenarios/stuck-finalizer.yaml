# yaml-language-server: $schema=../scenario.schema.json
description: >-
  The API server refuses every write to one claim while it is being deleted. That is reported, other pods keep
  getting nodes, and the claim goes once writes are accepted again.
tags: [founding]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests:
  - base
  - apiVersion: karpenter.sh/v1
    kind: NodePool
    metadata: {name: jobs}
    spec:
      disruption: {consolidateAfter: 1s}
      template:
        spec:
          nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
          # Written back as 720h, this would be a change to an immutable spec.
          expireAfter: 43200m
          taints: [{key: jobs, effect: NoSchedule}]
          requirements: []
steps:
  - deploy: {name: job, requests: {cpu: 1}, nodeSelector: {karpenter.sh/nodepool: jobs}, podSpec: {tolerations: [{key: jobs}]}}
  - expect: {within: 2m, that: [pods: {state: running, count: 1}, claims: {state: running, count: 1}]}
  - apiFault: {request: "^(PATCH|PUT) .*/nodeclaims/jobs-[^/]*$", status: 422}
  - delete: deployment/job
  - delete: nodeclaim/*
  - expect:
      within: 2m
      that:
        - claims: {state: terminating, count: 1}
        - instances: {count: 0}
        - events: {object: ^nodeclaim/jobs-, message: refused by the scenario}
        - logs: {matching: [jobs-, refused by the scenario]}
  - repeat:
      times: 2
      steps:
        - deploy: {name: "wave-{n}", replicas: 20, requests: {cpu: 2}}
        - expect: {within: 30s, that: [pods: {state: pending}]}
        - expect: {within: 1m, that: [pods: {state: pending, count: 0}, claims: {state: terminating, count: {min: 1}}]}
  - stopFaults: all
  - expect: {within: 2m, that: [claims: {labels: {karpenter.sh/nodepool: jobs}, count: 0}]}
