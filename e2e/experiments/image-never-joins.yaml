description: New instances boot and never join the cluster, and every Deployment doubles.
profile: production
samples: true
steps:
  - expect: {within: 20m, that: [{pods: {state: running}}, {pods: {state: pending, count: 0}}]}
  - wait: 3m
  - fault: {name: new instances never join, instance: neverJoins}
  - scale: {object: deployment/*, factor: 2}
  - wait: 40m
  - stopFaults: all
