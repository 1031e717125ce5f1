description: The zone that the next launch asks for has no capacity left, and every Deployment doubles.
profile: production
samples: true
steps:
  - expect: {within: 20m, that: [{pods: {state: running}}, {pods: {state: pending, count: 0}}]}
  - wait: 3m
  - fault: {name: a zone is sold out, match: {zone: $next}, error: InsufficientInstanceCapacity}
  - scale: {object: deployment/*, factor: 2}
  - wait: 10m
  - stopFaults: all
