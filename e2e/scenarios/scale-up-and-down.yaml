# yaml-language-server: $schema=../scenario.schema.json
description: Pods get nodes, more pods get more, and nothing is left once they are gone.
tags: [core]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
steps:
  - deploy: {name: agent, kind: DaemonSet, requests: {cpu: 100m}, nodeSelector: {karpenter.sh/nodepool: default}}
  - deploy: {name: web, replicas: 10, requests: {cpu: 1, memory: 1Gi}}
  - expect: {within: 2m, that: [pods: {labels: {app: web}, state: running, count: 10}]}
  - mark: growth
  - scale: {object: deployment/web, replicas: 40}
  - expect:
      within: 2m
      that:
        - pods: {labels: {app: web}, state: running, count: 40}
        - pods: {state: pending, count: 0}
        - claims: {since: growth, condition: {type: Initialized, status: true}}
  - delete: deployment/web
  - expect: {within: 2m, that: [instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
