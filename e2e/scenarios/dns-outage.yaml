# yaml-language-server: $schema=../scenario.schema.json
description: DNS fails while the controller runs. It launches on the addresses that it last knew, and needs no restart.
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
steps:
  - deploy: {name: web, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 2m, that: [pods: {state: running, count: 1}]}
  - fault: {match: {host: "*"}, dns: timeout}
  - scale: {object: deployment/web, replicas: 4}
  - expect: {within: 1m, that: [pods: {state: running, count: 4}]}
  - stopFaults: all
  - delete: deployment/web
  - expect: {within: 2m, that: [pods: {count: 0}, instances: {count: 0}, nodes: {count: 0}, claims: {count: 0}]}
