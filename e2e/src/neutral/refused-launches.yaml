description: Launches are throttled and then denied. Users are told why, and pods run once it passes.
steps:
  - providerFault: {call: launch, error: throttled, latency: 500ms, times: 2}
  - providerFault: {call: launch, error: notAuthorized}
  - deploy: {name: web, requests: {cpu: 100m}}
  - expect:
      within: 1m
      that:
        - claims: {condition: {type: Launched, status: false, message: Unauthorized}}
        - nodes: {count: 0}
  - stopFaults: all
  - expect:
      within: 3m
      that:
        - pods: {state: running, count: 1}
