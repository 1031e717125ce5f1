# yaml-language-server: $schema=../scenario.schema.json
description: Every instance dies at launch, as with a bad KMS key. Launches back off, as they do with no interruption queue.
tags: [safety]
clusters: [sim]
profile: aws
world: {catalog: ["c6a.*"]}
controller:
  env: {INTERRUPTION_QUEUE: tenon}
manifests: [base]
faults:
  - {instance: diesAfterLaunch}
steps:
  - deploy: {name: web, requests: {cpu: 500m, memory: 1Gi}}
  - wait: 1h
  - expect: {that: [instances: {state: launched, count: {max: 20}}]}
