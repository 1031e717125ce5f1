# yaml-language-server: $schema=../scenario.schema.json
description: A burst meets a limit of three nodes, and then a CPU limit worth three. Launches in flight count, and the rest are told of the limit.
tags: [field]
world: {catalog: [m6a.large]}
manifests: [base]
faults:
  - {match: {action: CreateFleet}, latency: 2s}
steps:
  - always: [claims: {count: {max: 3}}, instances: {count: {max: 3}}]
  - patch: {object: nodepool/default, merge: {spec: {limits: {nodes: "3"}}}}
  - deploy: {name: web, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - scale: {object: deployment/web, replicas: 2}
  - expect: {within: 1m, that: [claims: {count: 2}]}
  - mark: burst
  - scale: {object: deployment/web, replicas: 5}
  - expect:
      within: 1m
      for: 10s
      that:
        - pods: {state: running, count: 3}
        - pods: {state: pending, count: 2}
        - events: {object: ^pod/, message: "(?i)limit.*node|node.*limit", since: burst}
  - delete: deployment/web
  - expect: {within: 2m, that: [pods: {count: 0}, claims: {count: 0}]}

  - patch: {object: nodepool/default, merge: {spec: {limits: {cpu: "6"}}}, remove: [/spec/limits/nodes]}
  - deploy: {name: web, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 1m, that: [pods: {state: running, count: 1}]}
  - scale: {object: deployment/web, replicas: 2}
  - expect: {within: 1m, that: [claims: {count: 2}]}
  - mark: burst
  - scale: {object: deployment/web, replicas: 5}
  - expect:
      within: 1m
      for: 10s
      that:
        - pods: {state: running, count: 3}
        - pods: {state: pending, count: 2}
        - events: {object: ^pod/, message: "(?i)limit.*cpu|cpu.*limit", since: burst}
  - delete: deployment/web
  - expect: {within: 2m, that: [pods: {count: 0}, claims: {count: 0}]}
