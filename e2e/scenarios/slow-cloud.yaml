# yaml-language-server: $schema=../scenario.schema.json
description: Every EC2 call takes seconds. Pods still get nodes, and no launch is repeated out of impatience.
tags: [core]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
steps:
  - fault: {match: {service: ec2}, latency: {median: 1s, p99: 4s}}
  - deploy: {name: web, replicas: 5, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 3m, that: [pods: {state: running, count: 5}]}
  - delete: deployment/web
  - expect: {within: 3m, that: [pods: {count: 0}, instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
  - expect: {that: [instances: {state: launched, count: 5}]}
