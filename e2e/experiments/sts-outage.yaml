description: STS is down for longer than the controller's credentials last, and then every Deployment doubles.
profile: production
samples: true
controller: {webIdentity: true}
steps:
  - expect: {within: 20m, that: [{pods: {state: running}}, {pods: {state: pending, count: 0}}]}
  - wait: 3m
  - fault: {name: STS is down, match: {service: sts}, error: ServiceUnavailable}
  - wait: 1h
  - scale: {object: deployment/*, factor: 2}
  - wait: 10m
  - stopFaults: all
