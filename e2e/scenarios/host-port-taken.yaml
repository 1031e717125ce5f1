# yaml-language-server: $schema=../scenario.schema.json
description: >-
  With hostNetwork, another process holds the metrics port. The controller ends at once and names the port and
  its setting, and that setting is all that it takes to cure it.
tags: [core, founding]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
controller: {start: false, hostNetwork: true}
waive: [health]
steps:
  - controller: occupyMetricsPort
  - controller: start
  - expect:
      within: 30s
      that:
        - replicas: {crashed: true}
        - logs: {matching: ['\d{4}', METRICS_PORT, "(?i)in use"]}
  - expect: {that: [logs: {matching: ["(?i)leader|leading"], count: 0}]}
  - controller: stop
  - setEnv: {METRICS_PORT: "18080"}
  - controller: start
  - expect: {within: 2m, that: [probe: {path: /readyz, status: 200}, probe: {path: /metrics, status: 200}]}
  - always: [replicas: {crashed: true, count: 0}]
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 2m, that: [pods: {state: running, count: 1}]}
