description: >-
  Each seed draws pools, workloads, faults and crashes. Then the faults stop, and every pod has to run,
  with nothing left behind and nothing still moving.
tags: [monkey]
clusters: [sim]

world:
  adoptManifests: true
  # A small catalogue keeps a seed cheap.
  catalog: [c6a.large, c6a.xlarge, c6a.4xlarge, m6a.large, m6a.xlarge, m6a.2xlarge, r6a.large, r6a.2xlarge, m6g.large, m6g.2xlarge]

settle:
  # Nodes that never come up, one after another, take a quarter of an hour each.
  within: 3h

manifests:
  - apiVersion: karpenter.k8s.aws/v1
    kind: EC2NodeClass
    metadata: {name: default}
    spec:
      role: KarpenterNodeRole-tenon
      amiSelectorTerms: [{alias: al2023@latest}]
      subnetSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
      securityGroupSelectorTerms: [{tags: {karpenter.sh/discovery: tenon}}]
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: gp3}
    provisioner: ebs.csi.aws.com
    volumeBindingMode: WaitForFirstConsumer

monkey:
  profile: {$oneOf: [instant, aws, aws]}
  controller:
    replicas: {$oneOf: [1, 1, 2]}
    webIdentity: {$oneOf: [false, true]}
    env:
      INTERRUPTION_QUEUE: {$oneOf: ["", tenon, tenon]}
      FEATURE_GATES: {$oneOf: [null, "SpotToSpotConsolidation=true", "NodeRepair=true"]}

  manifests:
    # This pool has no limits and can run every pod below.
    - apiVersion: karpenter.sh/v1
      kind: NodePool
      metadata: {name: default}
      spec:
        disruption: &disruption
          consolidationPolicy: {$oneOf: [WhenEmpty, WhenEmptyOrUnderutilized, WhenEmptyOrUnderutilized]}
          consolidateAfter: {$oneOf: [0s, 30s, 2m]}
          budgets: [{nodes: {$oneOf: ["1", 10%, 50%, 100%]}}]
        template:
          spec:
            nodeClassRef: &class {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
            terminationGracePeriod: {$oneOf: [null, null, 5m]}
            requirements:
              - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand, {$oneOf: [null, spot]}]}
    - $oneOf:
        - null
        - apiVersion: karpenter.sh/v1
          kind: NodePool
          metadata: {name: limited}
          spec:
            weight: {$oneOf: [null, 10, 10]}
            limits: {$oneOf: [{cpu: {$between: [2, 24]}}, {nodes: {$between: [1, 4]}}]}
            disruption: *disruption
            template:
              spec:
                nodeClassRef: *class
                requirements:
                  - {key: karpenter.sh/capacity-type, operator: In, values: [{$oneOf: [spot, on-demand]}]}
    # This one has room for just the workload `tight`, which can run nowhere else.
    - apiVersion: karpenter.sh/v1
      kind: NodePool
      metadata: {name: tight}
      spec:
        limits: {$oneOf: [{cpu: 4}, {nodes: 1}]}
        disruption: *disruption
        template:
          spec:
            nodeClassRef: *class
            taints: [{key: tight, effect: NoSchedule}]
            requirements:
              - {key: node.kubernetes.io/instance-type, operator: In, values: [m6a.xlarge]}
              - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
    - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: tight}, spec: {maxUnavailable: 1, selector: {matchLabels: {app: tight}}}}
    - $oneOf:
        - null
        - apiVersion: policy/v1
          kind: PodDisruptionBudget
          metadata: {name: web}
          spec: {maxUnavailable: {$oneOf: [1, 25%]}, selector: {matchLabels: {app: web}}}

  steps:
    - $oneOf:
        - null
        - deploy: {name: agent, kind: DaemonSet, requests: {cpu: {$oneOf: [100m, 400m]}, memory: 128Mi}, podSpec: {priorityClassName: system-node-critical}}
    - &workload
      $oneOf:
        - deploy:
            name: web
            replicas: {$between: [0, 12]}
            requests: &requests {cpu: {$oneOf: [100m, 500m, 900m, 1500m, 3]}, memory: {$oneOf: [128Mi, 1Gi, 3Gi, 7Gi]}}
        - deploy:
            name: tight
            replicas: {$between: [2, 3]}
            requests: {cpu: 1}
            nodeSelector: {karpenter.sh/nodepool: tight}
            podSpec: {tolerations: [{key: tight, operator: Exists}]}
        - deploy: {name: loner, replicas: {$between: [0, 5]}, requests: *requests, onePerNode: true}
        - deploy: {name: arm, replicas: {$between: [0, 4]}, requests: *requests, nodeSelector: {kubernetes.io/arch: arm64}}
        - deploy: {name: pinned, replicas: {$between: [0, 4]}, requests: *requests, nodeSelector: {topology.kubernetes.io/zone: us-east-1b}}
        - deploy: {name: protected, replicas: {$between: [0, 2]}, requests: *requests, annotations: {karpenter.sh/do-not-disrupt: "true"}}
        - deploy:
            name: spread
            replicas: {$between: [0, 9]}
            requests: *requests
            podSpec:
              terminationGracePeriodSeconds: 60
              topologySpreadConstraints:
                - topologyKey: topology.kubernetes.io/zone
                  maxSkew: 1
                  whenUnsatisfiable: {$oneOf: [DoNotSchedule, ScheduleAnyway]}
                  labelSelector: {matchLabels: {app: spread}}
        - apply:
            - apiVersion: apps/v1
              kind: StatefulSet
              metadata: {name: store}
              spec:
                replicas: {$between: [0, 3]}
                selector: {matchLabels: {app: store}}
                template:
                  metadata: {labels: {app: store}}
                  spec: {containers: [{name: main, image: pause, resources: {requests: {cpu: 1, memory: 2Gi}}}]}
                volumeClaimTemplates:
                  - metadata: {name: data}
                    spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}

    - $repeat: {$between: [4, 20]}
      $of:
        - $oneOf:
            - *workload
            - *workload
            - *workload

            # Capacity and prices.
            - fault:
                $oneOf:
                  - {match: {zone: &zone {$oneOf: [us-east-1a, us-east-1b, us-east-1c]}}, error: InsufficientInstanceCapacity, for: &a-while {$between: [20s, 8m]}}
                  - {match: {capacityType: spot}, error: {$oneOf: [InsufficientInstanceCapacity, MaxSpotInstanceCountExceeded]}, for: *a-while}
                  - {match: {instanceType: {$oneOf: ["c*", "m*", "*.large"]}}, capacity: {$between: [0, 3]}, for: *a-while}
                  - {match: {capacityType: {$oneOf: [on-demand, spot]}}, quota: {$between: [2, 32]}, for: *a-while}
                  - {match: {instanceType: {$oneOf: ["c*", "m*"]}, capacityType: spot}, priceFactor: {$oneOf: [0.3, 4]}, for: *a-while}
                  - {match: {zone: *zone}, outage: true, for: *a-while}

            # Calls that fail, and launches whose outcome the controller never hears.
            - fault:
                $oneOf:
                  - {match: {service: ec2}, error: {$oneOf: [RequestLimitExceeded, InternalError, UnauthorizedOperation]}, probability: &often {$oneOf: [0.3, 1]}, for: *a-while}
                  - {match: {service: {$oneOf: [ec2, sts, iam, ssm, sqs]}}, latency: {median: {$oneOf: [200ms, 5s]}, p99: 1m}, for: *a-while}
                  - {match: {service: {$oneOf: [ec2, sts, sqs]}}, connection: {$oneOf: [hang, drop]}, probability: *often, for: *a-while}
                  - {match: {host: {$oneOf: ["*", "sts.*", "ec2.*"]}}, dns: {$oneOf: [timeout, servfail]}, for: *a-while}
                  - {match: {action: {$oneOf: [CreateFleet, CreateFleet, TerminateInstances, CreateLaunchTemplate]}}, reply: {$oneOf: [lose, hold, fail]}, probability: *often, for: *a-while}
                  - {match: {service: ec2}, lag: {$between: [5s, 45s]}, for: *a-while}
                  - {quirk: {$oneOf: [emptyPage, duplicateMessage]}, for: *a-while}

            # Machines that die or misbehave.
            - fault:
                $oneOf:
                  - {event: {$oneOf: [spotInterruption, rebalance, terminate, stop, scheduledMaintenance]}, probability: 0.4}
                  - {event: {$oneOf: [notReady, kubeletSilent, instanceStatusFailed]}, times: {$between: [1, 2]}, for: *a-while}
                  - {instance: {$oneOf: [diesAfterLaunch, neverJoins, neverReady, stuckInShutdown, {joinsAfter: 5m}, {memoryFactor: 0.8}]}, probability: *often, for: *a-while}

            - $oneOf:
                # A crash, at any moment or between a launch and its record.
                - $of: [&crash {controller: {$oneOf: [kill, stop]}}, {wait: {$between: [1s, 2m]}}, {controller: start}]
                - $of: [{fault: {match: {action: CreateFleet}, reply: hold, for: 30s}}, *workload, {wait: {$between: [2s, 10s]}}, *crash, {controller: start}]
                - $of:
                    - apiFault:
                        $oneOf:
                          - {cut: true}
                          - {latency: {$between: [1s, 20s]}}
                          - {request: &writes {$oneOf: ["POST .*nodeclaims", "PATCH .*nodeclaims", "PATCH .*nodes", "DELETE", "POST .*/binding"]}, replyLatency: {$between: [2s, 1m]}}
                          - {request: *writes, status: {$oneOf: [409, 429, 500]}}
                          - {request: "POST .*/binding", status: 403}
                    - *workload
                    - wait: {$between: [5s, 2m]}
                    - stopFaults: last

            # Watches that stall or lag, and a change of leader before or after that is noticed.
            - $of:
                - apiFault:
                    $oneOf:
                      - {stall: true, kinds: &kinds {$oneOf: [null, [nodes], [nodes], [pods], [nodeclaims], [nodepools, poddisruptionbudgets]]}, replica: &role {$oneOf: [null, leader, standby, standby]}}
                      - {lag: {$between: [1s, 90s]}, kinds: *kinds, replica: *role}
                - *workload
                - wait: {$oneOf: [{$between: [1s, 20s]}, {$between: [40s, 3m]}]}
                - $oneOf:
                    - null
                    - &failover {$of: [{controller: {$oneOf: [killLeader, stopLeader]}}, {wait: {$between: [1s, 40s]}}, {controller: start}]}
                    - *failover
                - wait: {$between: [1s, 2m]}
                - stopFaults: last

            # What an operator might do meanwhile.
            - &operator
              $oneOf:
                - patch: {object: {$oneOf: [nodepool/default, nodepool/*]}, merge: {spec: {template: {metadata: {labels: {revision: {$oneOf: [a, b, c]}}}}}}}
                - patch: {object: ec2nodeclass/default, merge: {spec: {tags: {revision: {$oneOf: [a, b, c]}}}}}
                - delete: {$oneOf: [nodeclaim/*, node/*, pod/*]}

            # A change of leader in the middle of the moves or drains that follow.
            - $of: [*operator, {wait: {$oneOf: [{$between: [1s, 5s]}, {$between: [5s, 1m]}]}}, *failover]

        - wait: {$oneOf: [{$between: [1s, 5s]}, {$between: [5s, 1m]}, {$between: [1m, 4m]}]}

    # A shortage that lasts, with nothing else wrong.
    - $oneOf:
        - null
        - null
        - $of:
            - stopFaults: all
            - fault:
                $oneOf:
                  - {match: {capacityType: {$oneOf: [spot, on-demand]}}, error: InsufficientInstanceCapacity}
                  - {match: {zone: *zone}, error: InsufficientInstanceCapacity}
                  - {match: {instanceType: {$oneOf: ["c*", "m*", "*xlarge"]}}, error: InsufficientInstanceCapacity}
                  - {match: {capacityType: {$oneOf: [spot, on-demand]}}, quota: {$between: [0, 48]}}
            - deploy: {name: burst, replicas: {$between: [5, 40]}, requests: {cpu: 900m, memory: 1Gi}}
            - wait: {$between: [6m, 20m]}

    - expect: {that: [logs: {matching: ["the verifier refused a (plan|move)"], count: 0}]}
