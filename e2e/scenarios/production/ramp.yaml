# yaml-language-server: $schema=../../scenario.schema.json
description: One Deployment gains a pod every 5 s, up to 120, and after a pause up to 540.
tags: [production]
profile: production
manifests: [../base/class.yaml, cluster]
steps:
  - deploy: {name: web, replicas: 0, requests: {cpu: 500m, memory: 1Gi}}
  - ramp: {object: deployment/web, to: 120, every: 5s}
  - wait: 1h
  - ramp: {object: deployment/web, to: 540, every: 5s}
  - wait: 2h
