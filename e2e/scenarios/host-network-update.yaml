# yaml-language-server: $schema=../scenario.schema.json
description: >-
  With hostNetwork and no spare host, a rolling update hands the ports from the old pod to the new one, and
  does not wait for ever.
tags: [core]
clusters: [kind]
world: {catalog: ["c6a.*"]}
manifests: [base]
controller: {hostNetwork: true}
steps:
  - setEnv: {BATCH_MAX_DURATION: 5s}
  - say: Starting it with a changed setting is a Helm upgrade
  - controller: start
  - expect:
      within: 2m
      that:
        - logs: {matching: ['"starting"'], count: 2}
        - probe: {path: /readyz, status: 200, count: 1}
