# yaml-language-server: $schema=../scenario.schema.json
description: >-
  The controller starts where its DNS packets are dropped, and its first call is to STS. It stays alive, says
  at once what is wrong, and becomes ready without a restart. So too for a refused token, a missing
  permission and a slow API.
tags: [core, founding]
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
controller: {start: false, webIdentity: true}
faults:
  - {match: {host: "*"}, dns: timeout}
steps:
  - say: DNS is a black hole
  - controller: start
  - expect: {within: 1m, that: [probe: {path: /healthz, status: 200}]}
  - expect:
      within: 5s
      that:
        - probe: {path: /readyz, status: 503, matching: [DNS, 'sts\.', '\d+\.\d+\.\d+\.\d+', dnsPolicy, port 53]}
        - logs: {matching: [ERROR, DNS, 'sts\.', dnsPolicy]}
  - expect: {for: 3s, that: [probe: {path: /healthz, status: 200}, probe: {path: /readyz, status: 503}]}

  - say: DNS returns, and STS refuses the token
  - stopFaults: all
  - fault: {match: {action: AssumeRoleWithWebIdentity}, error: InvalidIdentityToken}
  - expect: {within: 30s, that: [probe: {path: /readyz, status: 503, matching: [InvalidIdentityToken]}]}

  - say: The role lacks a permission
  - stopFaults: all
  - fault: {match: {service: ec2}, error: UnauthorizedOperation}
  - expect: {within: 30s, that: [probe: {path: /readyz, status: 503, matching: [UnauthorizedOperation, Describe]}]}

  - say: EC2 does not answer
  - stopFaults: all
  - fault: {match: {service: ec2}, connection: hang}
  - expect:
      within: 40s
      that:
        - probe: {path: /readyz, status: 503, matching: ["ec2:Describe", timed out]}
        - probe: {path: /healthz, status: 200}

  - say: Only Pricing is down, which is optional
  - stopFaults: all
  - fault: {match: {service: pricing}, error: AccessDeniedException}
  - expect: {within: 1m, that: [probe: {path: /readyz, status: 200}]}
  - deploy: {name: web, requests: {cpu: 1}}
  - expect: {within: 2m, that: [pods: {state: running, count: 1}, replicas: {crashed: true, count: 0}]}
