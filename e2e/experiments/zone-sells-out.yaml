description: The region's first zone has no capacity left, and every Deployment doubles.
profile: aws
steps:
  - expect: {within: 20m, that: [{pods: {state: running}}, {pods: {state: pending, count: 0}}]}
  - wait: 3m
  - fault: {name: zone a is sold out, match: {zone: "*a"}, error: InsufficientInstanceCapacity}
  - scale: {object: deployment/*, factor: 2}
  - wait: 10m
  - stopFaults: all
