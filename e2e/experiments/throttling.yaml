description: Something else uses up the account's EC2 request rate, and every Deployment doubles.
profile: production
samples: true
steps:
  - expect: {within: 20m, that: [{pods: {state: running}}, {pods: {state: pending, count: 0}}]}
  - wait: 3m
  - fault: {name: EC2 throttles four calls in five, match: {service: ec2}, error: RequestLimitExceeded, probability: 0.8}
  - scale: {object: deployment/*, factor: 2}
  - wait: 10m
  - stopFaults: all
