description: Launches take effect but their replies are lost. No claim gets a second instance.
steps:
  - providerFault: {call: launch, error: lostReply, times: 3}
  - always:
      - nodes: {count: {max: 2}}
  - deploy: {name: web, replicas: 2, requests: {cpu: 100m}, onePerNode: true}
  - expect:
      within: 2m
      that:
        - pods: {state: running, count: 2}
        - claims: {state: running, count: 2}
