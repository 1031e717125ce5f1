description: Pods get nodes, and the nodes go when the pods do.
steps:
  - deploy: {name: web, replicas: 3, requests: {cpu: 100m}, onePerNode: true}
  - expect:
      within: 2m
      that:
        - pods: {state: running, count: 3}
        - claims: {state: running, count: 3}
  - scale: {object: deployment/web, replicas: 0}
  - expect:
      within: 2m
      that:
        - nodes: {count: 0}
        - claims: {count: 0}
