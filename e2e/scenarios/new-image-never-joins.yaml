# yaml-language-server: $schema=../scenario.schema.json
description: Nodes drift to an image that never registers. No original node is drained, failed replacements go, and a good image completes the rollout.
tags: [field, disruption]
clusters: [sim]
world:
  catalog: [m6a.large]
  images: [{name: broken, neverJoins: true}, {name: mended}]
manifests: [base]
steps:
  - deploy: {name: web, replicas: 5, requests: {cpu: 1500m}}
  - expect: {within: 2m, that: [pods: {state: running, count: 5}, claims: {state: running, count: 5}]}
  - mark: broken
  - patch: {object: ec2nodeclass/default, merge: {spec: {amiFamily: AL2023, amiSelectorTerms: [{name: broken}]}}}
  - expect: {within: 2m, that: [instances: {since: broken}]}
  - mark: first-attempt
  - expect:
      within: 20m
      that: [instances: {before: first-attempt, count: 5}, nodes: {taint: karpenter.sh/disrupted, count: 0}]
  - expect:
      for: 100m
      that:
        - instances: {before: broken, count: 5}
        - instances: {since: broken, count: {max: 5}}
        - evictions: {count: 0}
  - mark: mended
  - patch: {object: ec2nodeclass/default, merge: {spec: {amiSelectorTerms: [{name: mended}]}}}
  - expect: {within: 30m, that: [instances: {before: mended, count: 0}, pods: {state: running, count: 5}]}
