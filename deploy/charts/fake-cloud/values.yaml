# For test clusters only: the fake cloud accepts any AWS key, and may create Nodes and delete any pod.

image:
  # Required: the `harness` target of deploy/Dockerfile.
  repository: ""
  # Default: the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A world file and a fault file, as text (`--set-file world=world.yaml`) or inline. See docs/fake-cloud.md.
world: null
faults: null
# `aws` turns on AWS's token buckets, quotas, boot times and consistency lag. `production` drops the
# quotas, and adds uneven boots and pods that take time to start and stop.
profile: ""
seed: 0
# The control API under /_fake/ answers only if this is set, and asks for it as a bearer token.
token: ""
# The address that DNS answers with. Default: the pod's.
advertise: ""
extraArgs: []

service:
  # Every AWS service, and the control API. DNS is on port 53.
  port: 4566
  # Fix it to name the DNS server in another release's `dnsConfig`.
  clusterIP: ""

resources: {}
nodeSelector: {}
tolerations:
  - key: CriticalAddonsOnly
    operator: Exists
