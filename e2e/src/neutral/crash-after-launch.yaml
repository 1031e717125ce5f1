description: The controller dies between a launch and its record. The next one adopts the instance.
steps:
  - providerFault: {call: launch, error: lostReply}
  - deploy: {name: web, requests: {cpu: 100m}}
  - expect:
      within: 1m
      that:
        - claims: {condition: {type: Launched, status: false, message: OutcomeUnknown}}
  - controller: kill
  - stopFaults: all
  - controller: start
  - expect:
      within: 2m
      that:
        - pods: {state: running, count: 1}
        - claims: {state: running, count: 1}
