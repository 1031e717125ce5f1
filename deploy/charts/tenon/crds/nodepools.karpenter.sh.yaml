# Generated from the controller's types.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    tenon.sh/version: "0.1.0"
  name: nodepools.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodePool
    plural: nodepools
    singular: nodepool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.template.spec.nodeClassRef.name
      name: NodeClass
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.weight
      name: Weight
      priority: 1
      type: integer
    - jsonPath: .status.resources.cpu
      name: CPU
      priority: 1
      type: string
    - jsonPath: .status.resources.memory
      name: Memory
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A set of nodes that may be launched for pods.
        properties:
          spec:
            description: Which nodes may be launched, and when they may be replaced.
            properties:
              disruption:
                default:
                  consolidateAfter: 0s
                description: When, and how many at a time, nodes may be removed by choice.
                properties:
                  budgets:
                    default:
                    - nodes: 10%
                    description: The smallest budget that is active applies.
                    items:
                      properties:
                        duration:
                          description: How long it then stays active, in hours and minutes.
                          pattern: ^([0-9]+h([0-9]+m)?|[0-9]+m)(0s)?$
                          type: string
                        nodes:
                          default: 10%
                          description: "How many nodes may be disrupted at once: a count, or a percentage of the pool."
                          pattern: ^([0-9]+|([0-9]{1,2}|100)%)$
                          type: string
                        reasons:
                          description: The reasons that the budget applies to. All of them, if there are none.
                          items:
                            enum:
                            - Underutilized
                            - Empty
                            - Drifted
                            - Unhealthy
                            type: string
                          maxItems: 50
                          type: array
                          x-kubernetes-list-type: set
                        schedule:
                          description: >-
                            When the budget becomes active, as a cron expression in UTC. Always, if there
                            is none.
                          pattern: ^@(annually|yearly|monthly|weekly|daily|midnight|hourly)|(.+\s){4}.+$
                          type: string
                      type: object
                    maxItems: 50
                    type: array
                    x-kubernetes-list-type: atomic
                    x-kubernetes-validations:
                    - message: "'schedule' and 'duration' go together"
                      rule: self.all(b, has(b.schedule) == has(b.duration))
                  consolidateAfter:
                    default: 0s
                    description: >-
                      How long no pod must have come or gone before a node is consolidated, or
                      `Never`.
                    pattern: ^(([0-9]+[smh])+|Never)$
                    type: string
                  consolidationPolicy:
                    default: WhenEmptyOrUnderutilized
                    description: Which nodes are removed or replaced to save money.
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    type: string
                type: object
              limits:
                additionalProperties:
                  pattern: >-
                    ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The most capacity that the pool's nodes may have in all. `nodes` counts the
                  nodes.
                type: object
              replicas:
                description: "Makes the pool static: it holds this many nodes, whatever pods there are."
                format: int64
                minimum: 0.0
                type: integer
              template:
                description: What each of the pool's claims starts from.
                properties:
                  metadata:
                    description: Copied to each claim and its node.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$
                          type: string
                        maxProperties: 100
                        type: object
                        x-kubernetes-map-type: atomic
                        x-kubernetes-validations:
                        - message: only the well-known labels of karpenter.sh can be used
                          rule: >-
                            self.all(key, key in ["karpenter.sh/capacity-type","karpenter.sh/nodepool"] ||
                            !key.find('^[^/]+').endsWith('karpenter.sh'))
                        - message: only the well-known labels of karpenter.k8s.aws can be used
                          rule: >-
                            self.all(key, key in
                            ["karpenter.k8s.aws/capacity-reservation-id","karpenter.k8s.aws/capacity-reservation-interruptible","karpenter.k8s.aws/capacity-reservation-type","karpenter.k8s.aws/instance-accelerator-count","karpenter.k8s.aws/instance-accelerator-manufacturer","karpenter.k8s.aws/instance-accelerator-name","karpenter.k8s.aws/instance-capability-flex","karpenter.k8s.aws/instance-category","karpenter.k8s.aws/instance-cpu","karpenter.k8s.aws/instance-cpu-manufacturer","karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz","karpenter.k8s.aws/instance-ebs-bandwidth","karpenter.k8s.aws/instance-encryption-in-transit-supported","karpenter.k8s.aws/instance-family","karpenter.k8s.aws/instance-generation","karpenter.k8s.aws/instance-gpu-count","karpenter.k8s.aws/instance-gpu-manufacturer","karpenter.k8s.aws/instance-gpu-memory","karpenter.k8s.aws/instance-gpu-name","karpenter.k8s.aws/instance-hypervisor","karpenter.k8s.aws/instance-local-nvme","karpenter.k8s.aws/instance-memory","karpenter.k8s.aws/instance-network-bandwidth","karpenter.k8s.aws/instance-size","karpenter.k8s.aws/instance-tenancy","karpenter.k8s.aws/placement-group-id","karpenter.k8s.aws/placement-group-partition","karpenter.k8s.aws/ec2nodeclass"] || !key.find('^[^/]+').endsWith('karpenter.k8s.aws'))
                        - message: the label kubernetes.io/hostname cannot be used here
                          rule: self.all(key, key != 'kubernetes.io/hostname')
                        - message: the label karpenter.sh/nodepool cannot be used here
                          rule: self.all(key, key != 'karpenter.sh/nodepool')
                    type: object
                  spec:
                    description: What a pool's template and a claim both say of a node.
                    properties:
                      expireAfter:
                        default: 720h
                        description: How long the node lives, or `Never`.
                        pattern: ^(([0-9]+[smh])+|Never)$
                        type: string
                      nodeClassRef:
                        description: The node class that holds the cloud's own settings for the node.
                        properties:
                          group:
                            minLength: 1
                            pattern: ^[^/]*$
                            type: string
                          kind:
                            minLength: 1
                            type: string
                          name:
                            minLength: 1
                            type: string
                        required:
                        - group
                        - kind
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: "'group' cannot change"
                          rule: self.group == oldSelf.group
                        - message: "'kind' cannot change"
                          rule: self.kind == oldSelf.kind
                      requirements:
                        description: Conditions on the node's labels, all of which must hold.
                        items:
                          properties:
                            key:
                              maxLength: 316
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                              type: string
                              x-kubernetes-validations:
                              - message: only the well-known labels of karpenter.sh can be used
                                rule: >-
                                  self in ["karpenter.sh/capacity-type","karpenter.sh/nodepool"] ||
                                  !self.find('^[^/]+').endsWith('karpenter.sh')
                              - message: only the well-known labels of karpenter.k8s.aws can be used
                                rule: >-
                                  self in
                                  ["karpenter.k8s.aws/capacity-reservation-id","karpenter.k8s.aws/capacity-reservation-interruptible","karpenter.k8s.aws/capacity-reservation-type","karpenter.k8s.aws/instance-accelerator-count","karpenter.k8s.aws/instance-accelerator-manufacturer","karpenter.k8s.aws/instance-accelerator-name","karpenter.k8s.aws/instance-capability-flex","karpenter.k8s.aws/instance-category","karpenter.k8s.aws/instance-cpu","karpenter.k8s.aws/instance-cpu-manufacturer","karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz","karpenter.k8s.aws/instance-ebs-bandwidth","karpenter.k8s.aws/instance-encryption-in-transit-supported","karpenter.k8s.aws/instance-family","karpenter.k8s.aws/instance-generation","karpenter.k8s.aws/instance-gpu-count","karpenter.k8s.aws/instance-gpu-manufacturer","karpenter.k8s.aws/instance-gpu-memory","karpenter.k8s.aws/instance-gpu-name","karpenter.k8s.aws/instance-hypervisor","karpenter.k8s.aws/instance-local-nvme","karpenter.k8s.aws/instance-memory","karpenter.k8s.aws/instance-network-bandwidth","karpenter.k8s.aws/instance-size","karpenter.k8s.aws/instance-tenancy","karpenter.k8s.aws/placement-group-id","karpenter.k8s.aws/placement-group-partition","karpenter.k8s.aws/ec2nodeclass"] || !self.find('^[^/]+').endsWith('karpenter.k8s.aws')
                              - message: the label kubernetes.io/hostname cannot be used here
                                rule: self != 'kubernetes.io/hostname'
                              - message: the label karpenter.sh/nodepool cannot be used here
                                rule: self != 'karpenter.sh/nodepool'
                            minValues:
                              description: The fewest distinct values of the key that a claim's instance types must span.
                              maximum: 50.0
                              minimum: 1.0
                              type: integer
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              - Gt
                              - Lt
                              - Gte
                              - Lte
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                          required:
                          - key
                          - operator
                          type: object
                        maxItems: 100
                        type: array
                        x-kubernetes-list-type: atomic
                        x-kubernetes-validations:
                        - message: operator 'In' needs at least one value
                          rule: self.all(r, r.operator != 'In' || has(r.values) && r.values.size() > 0)
                        - message: >-
                            operators 'Gt', 'Lt', 'Gte' and 'Lte' need one value, a whole number that is
                            not negative
                          rule: >-
                            self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || has(r.values) &&
                            r.values.size() == 1 && int(r.values[0]) >= 0)
                        - message: "'minValues' cannot exceed the number of 'values'"
                          rule: >-
                            self.all(r, r.operator != 'In' || !has(r.minValues) || r.values.size() >=
                            r.minValues)
                      startupTaints:
                        description: >-
                          Taints that something else removes as the node starts. Pods need not tolerate
                          them.
                        items:
                          properties:
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                              type: string
                            timeAdded:
                              format: date-time
                              type: string
                            value:
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      taints:
                        description: Taints that pods must tolerate.
                        items:
                          properties:
                            effect:
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              minLength: 1
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                              type: string
                            timeAdded:
                              format: date-time
                              type: string
                            value:
                              pattern: >-
                                ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      terminationGracePeriod:
                        description: |-
                          The longest that a drain may take. Pods are then deleted, past PodDisruptionBudgets and
                          do-not-disrupt. Without it a drain waits for ever.
                        pattern: ^([0-9]+[smh])+$
                        type: string
                    required:
                    - nodeClassRef
                    - requirements
                    type: object
                required:
                - spec
                type: object
              weight:
                description: A pool of higher weight is used first, whatever it costs.
                format: int32
                maximum: 100.0
                minimum: 1.0
                type: integer
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: "'replicas' cannot be added or removed; create another pool"
              rule: has(self.replicas) == has(oldSelf.replicas)
            - message: a pool with 'replicas' can only limit 'nodes'
              rule: "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)"
            - message: a pool with 'replicas' cannot have a 'weight'
              rule: "!(has(self.replicas) && has(self.weight))"
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      format: int64
                      minimum: 0.0
                      type: integer
                    reason:
                      maxLength: 1024
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodeClassObservedGeneration:
                format: int64
                type: integer
              nodes:
                default: 0
                format: int64
                type: integer
              resources:
                additionalProperties:
                  pattern: >-
                    ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: The capacity of the pool's nodes in all.
                type: object
            type: object
        required:
        - spec
        title: NodePool
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
      status: {}
