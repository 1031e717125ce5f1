# yaml-language-server: $schema=../scenario.schema.json
description: A spot instance is reclaimed under a pod with an hour's grace. Its Node and claim go without waiting that hour out.
tags: [field]
clusters: [sim]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
controller:
  env: {INTERRUPTION_QUEUE: tenon}
steps:
  - patch:
      object: nodepool/default
      merge: {spec: {template: {spec: {requirements: [{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]}}}}
  - deploy:
      name: slow
      requests: {cpu: 1}
      annotations: {fake-aws.test/stop-after: 1h}
      podSpec: {terminationGracePeriodSeconds: 3600}
  - expect: {within: 2m, that: [pods: {state: running, count: 1}]}
  - mark: notice
  - fault: {match: {capacityType: spot}, event: spotInterruption}
  - expect: {within: 1m, that: [pods: {state: terminating, count: 1}]}
  - expect: {within: 130s, that: [instances: {before: notice, count: 0}]}
  - expect:
      within: 3m
      that: [nodes: {before: notice, count: 0}, claims: {before: notice, count: 0}, pods: {state: running, count: 1}]
