# yaml-language-server: $schema=../scenario.schema.json
description: A claim is deleted while its node is reserved, and a protected pod then holds up the drain for good.
tags: [binding]
clusters: [sim]
world: {catalog: [c6a.large]}
manifests: [base]
steps:
  - deploy: {name: protected, requests: {cpu: 1}, annotations: {karpenter.sh/do-not-disrupt: "true"}}
  - expect: {within: 1m, that: [pods: {state: running}, nodes: {taint: tenon.sh/reserved}]}
  - delete: nodeclaim/*
  - expect: {within: 10s, that: [nodes: {taint: karpenter.sh/disrupted}, nodes: {taint: tenon.sh/reserved, count: 0}]}
