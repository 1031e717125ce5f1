# yaml-language-server: $schema=../scenario.schema.json
description: >-
  No GPU node ever offers its GPU. That costs three launches in twelve hours, the pod is told why it waits, and it
  runs soon after a device plugin is installed.
tags: [safety]
clusters: [sim]
world: {catalog: ["g5.*", "g4dn.*"]}
manifests: [base]
faults:
  - {instance: noDevices}
steps:
  - deploy: {name: train, requests: {nvidia.com/gpu: 1}}
  - wait: 2h
  - controller: restart
  - wait: 10h
  - expect:
      that:
        - instances: {state: launched, count: {max: 3}}
        - events: {object: ^pod/, message: "never offered nvidia.com/gpu"}
  - stopFaults: all
  - deploy: {name: device-plugin, kind: DaemonSet}
  - expect: {within: 3m, that: [pods: {labels: {app: train}, state: running}]}
