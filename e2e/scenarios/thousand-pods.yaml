# yaml-language-server: $schema=../scenario.schema.json
description: A thousand pods of three shapes get nodes from the whole catalogue, and leave nothing behind.
manifests: [base]
steps:
  - deploy: {name: small, replicas: 600, requests: {cpu: 250m, memory: 512Mi}}
  - deploy: {name: medium, replicas: 300, requests: {cpu: 900m, memory: 3100Mi}}
  - deploy: {name: large, replicas: 100, requests: {cpu: 3500m, memory: 28Gi}}
  - expect: {within: 6m, that: [pods: {state: running, count: 1000}]}
  - delete: deployment/*
  - expect: {within: 6m, that: [pods: {count: 0}, instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
