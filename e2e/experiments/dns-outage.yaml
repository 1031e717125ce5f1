description: The controller's DNS queries go unanswered. Every Deployment grows early in the outage, and doubles late in it.
profile: production
samples: true
steps:
  - expect: {within: 20m, that: [{pods: {state: running}}, {pods: {state: pending, count: 0}}]}
  - wait: 3m
  - fault: {name: DNS does not answer, match: {host: "*"}, dns: timeout}
  - scale: {object: deployment/*, factor: 1.5}
  - wait: 20m
  - scale: {object: deployment/*, factor: 2}
  - wait: 10m
  - stopFaults: all
