description: The first choice is sold out, so the pod runs on another offering.
steps:
  - providerFault: {error: soldOut, times: 1}
  - deploy: {name: web, requests: {cpu: 100m}}
  - expect:
      within: 1m
      that:
        - events: {message: InsufficientCapacity}
        - pods: {state: running, count: 1}
        - claims: {count: 1}
