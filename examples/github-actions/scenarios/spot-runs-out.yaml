description: Spot capacity runs out just as traffic triples, and checkout still scales.
steps:
  - expect: {within: 2m, that: [pods: {labels: {app: checkout}, state: running, count: 4}]}
  - fault: {match: {capacityType: spot}, error: InsufficientInstanceCapacity}
  - scale: {object: deployment/checkout, replicas: 12}
  - expect:
      within: 3m
      that:
        - pods: {labels: {app: checkout}, state: running, count: 12}
        - pods: {labels: {app: checkout}, nodeLabels: {karpenter.sh/capacity-type: on-demand}}
