# yaml-language-server: $schema=../scenario.schema.json
description: Deleting the pool and its class ends every instance and removes the launch templates.
world: {catalog: ["c6a.*", "m6a.*", "r6a.*"]}
manifests: [base]
steps:
  - deploy: {name: web, replicas: 3, requests: {cpu: 1}, onePerNode: true}
  - expect: {within: 2m, that: [pods: {state: running, count: 3}]}
  - delete: nodepool/default
  - delete: ec2nodeclass/default
  - expect: {within: 3m, that: [instances: {count: 0}, nodeClasses: {count: 0}, calls: {action: DeleteLaunchTemplate}]}
settle:
  unschedulable: [{app: web}]
