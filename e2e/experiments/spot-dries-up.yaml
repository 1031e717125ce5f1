description: Every spot instance is reclaimed and no new one is to be had, and every Deployment doubles.
profile: production
samples: true
steps:
  - expect: {within: 20m, that: [{pods: {state: running}}, {pods: {state: pending, count: 0}}]}
  - wait: 3m
  - fault: {name: no spot capacity, match: {capacityType: spot}, error: InsufficientInstanceCapacity}
  - fault: {name: spot instances are reclaimed, event: spotInterruption}
  - wait: 5m
  - scale: {object: deployment/*, factor: 2}
  - wait: 10m
  - stopFaults: all
