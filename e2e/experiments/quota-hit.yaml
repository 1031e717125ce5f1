description: The account is at its vCPU quotas when every Deployment doubles.
profile: production
samples: true
steps:
  - expect: {within: 20m, that: [{pods: {state: running}}, {pods: {state: pending, count: 0}}]}
  - wait: 3m
  - fault: {name: on-demand quota reached, match: {capacityType: on-demand}, quota: 0}
  - fault: {name: spot quota reached, match: {capacityType: spot}, quota: 0}
  - scale: {object: deployment/*, factor: 2}
  - wait: 10m
  - stopFaults: all
