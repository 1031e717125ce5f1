description: A day of a cluster of about 100 nodes and 900 pods, which grows and shrinks every six hours.
clusters: [sim]
profile: aws
world:
  adoptManifests: true
  catalog: [c6a.2xlarge, m6a.2xlarge, r6a.2xlarge]
  quotas: {onDemand: {standard: 2000}}
manifests: [../base]
steps:
  - deploy: {name: agent, kind: DaemonSet, requests: {cpu: 100m, memory: 128Mi}}
  - deploy: {name: web, replicas: 600, requests: {cpu: 900m, memory: 2Gi}}
  - deploy: {name: worker, replicas: 200, requests: {cpu: 900m, memory: 3Gi}}
  - expect: {within: 10m, that: [nodes: {state: running, count: {min: 100}}]}
  - repeat:
      times: 4
      steps:
        - scale: {object: deployment/worker, replicas: 300}
        - wait: 3h
        - scale: {object: deployment/worker, replicas: 200}
        - wait: 3h
