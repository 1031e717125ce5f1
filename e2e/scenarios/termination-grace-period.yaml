# yaml-language-server: $schema=../scenario.schema.json
description: A protected pod holds up the drain of an expired node until the deadline, less its own grace period.
tags: [disruption]
clusters: [sim]
world: {catalog: [m6a.large]}
manifests: [base]
steps:
  - patch: {object: nodepool/default, merge: {spec: {template: {spec: {expireAfter: 10m, terminationGracePeriod: 5m}}}}}
  - deploy: {name: job, kind: Pod, requests: {cpu: 1}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
  - expect: {within: 1m, for: 14m, that: [pods: {state: running, count: 1}]}
  - expect: {within: 90s, that: [pods: {count: 0}, instances: {count: 0}, evictions: {count: 0}]}
