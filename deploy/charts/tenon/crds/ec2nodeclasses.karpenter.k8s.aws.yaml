# Generated from the controller's types.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    tenon.sh/version: "0.1.0"
  name: ec2nodeclasses.karpenter.k8s.aws
spec:
  group: karpenter.k8s.aws
  names:
    categories:
    - karpenter
    kind: EC2NodeClass
    listKind: EC2NodeClassList
    plural: ec2nodeclasses
    shortNames:
    - ec2nc
    - ec2ncs
    singular: ec2nodeclass
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.role
      name: Role
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: The AWS settings of the nodes that a NodePool launches.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: How nodes are launched on EC2.
            properties:
              amiFamily:
                description: Decides the user data's format and the default disks. An alias implies it.
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Custom
                - Windows2019
                - Windows2022
                - Windows2025
                type: string
              amiSelectorTerms:
                description: The images to choose from. The newest for each architecture and variant is used.
                items:
                  properties:
                    alias:
                      description: "One of EKS's images, as `family@version`: `al2023@v20260101` or `bottlerocket@latest`."
                      maxLength: 30
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          write family@version, where the family is one of al2, al2023, bottlerocket,
                          windows2019, windows2022, windows2025
                        rule: >-
                          self.matches('^(al2|al2023|bottlerocket|windows2019|windows2022|windows2025)@.+$')
                      - message: Windows images have only the version latest
                        rule: "!self.startsWith('windows') || self.matches('^[^@]+@latest(@|$)')"
                    id:
                      pattern: ami-[0-9a-z]+
                      type: string
                    name:
                      description: >-
                        May hold wildcards. Without `owner`, only your own and Amazon's images are
                        searched.
                      type: string
                    owner:
                      description: An account ID, `self`, `amazon` or `aws-marketplace`.
                      type: string
                    ssmParameter:
                      description: The name or ARN of an SSM parameter that holds an image's ID.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the image must all have. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a selector's tags need both a key and a value
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: each term needs an alias, an id, a name, tags or an ssmParameter
                  rule: >-
                    self.all(t, has(t.alias) || has(t.id) || has(t.name) || has(t.tags) ||
                    has(t.ssmParameter))
                - message: an id must stand alone in its term
                  rule: >-
                    self.all(t, !has(t.id) || !(has(t.alias) || has(t.name) || has(t.owner) ||
                    has(t.tags)))
                - message: an alias must stand alone in its term
                  rule: >-
                    self.all(t, !has(t.alias) || !(has(t.id) || has(t.name) || has(t.owner) ||
                    has(t.tags)))
                - message: an alias must be the only term
                  rule: self.size() == 1 || self.all(t, !has(t.alias))
              associatePublicIPAddress:
                description: Overrides the subnet's choice of whether a node gets a public address.
                type: boolean
              blockDeviceMappings:
                description: The nodes' EBS volumes. The default depends on the family.
                items:
                  properties:
                    deviceName:
                      description: Such as `/dev/xvda`.
                      type: string
                    ebs:
                      properties:
                        deleteOnTermination:
                          type: boolean
                        encrypted:
                          type: boolean
                        iops:
                          format: int64
                          type: integer
                        kmsKeyID:
                          type: string
                        snapshotID:
                          type: string
                        throughput:
                          description: In MiB/s, for `gp3`.
                          format: int64
                          type: integer
                        volumeInitializationRate:
                          description: How fast the snapshot is copied to the volume, in MiB/s.
                          format: int32
                          maximum: 300
                          minimum: 100
                          type: integer
                        volumeSize:
                          description: In `Gi`, `G`, `Ti` or `T`. Rounded up to whole GiB.
                          pattern: >-
                            ^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-5][0-7]|58)?Ti|([1-9]|[1-5][0-9]|6[0-4])?T)$
                          type: string
                        volumeType:
                          enum:
                          - standard
                          - io1
                          - io2
                          - gp2
                          - sc1
                          - st1
                          - gp3
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: give a volumeSize or a snapshotID
                        rule: has(self.volumeSize) || has(self.snapshotID)
                      - message: volumeInitializationRate needs a snapshotID
                        rule: "!has(self.volumeInitializationRate) || (has(self.snapshotID) && self.snapshotID != '')"
                    rootVolume:
                      description: >-
                        Marks the volume that holds the kubelet's data, and so decides ephemeral
                        storage.
                      type: boolean
                  type: object
                maxItems: 50
                type: array
                x-kubernetes-validations:
                - message: only one mapping can be the rootVolume
                  rule: self.filter(m, has(m.rootVolume) && m.rootVolume).size() <= 1
              capacityReservationSelectorTerms:
                description: The capacity reservations that nodes of capacity type `reserved` may use.
                items:
                  properties:
                    id:
                      pattern: ^cr-[0-9a-z]+$
                      type: string
                    instanceMatchCriteria:
                      enum:
                      - open
                      - targeted
                      type: string
                    ownerID:
                      description: The account that owns the reservation.
                      pattern: ^[0-9]{12}$
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the reservation must all have. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a selector's tags need both a key and a value
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: each term needs tags, an id or instanceMatchCriteria
                  rule: self.all(t, has(t.tags) || has(t.id) || has(t.instanceMatchCriteria))
                - message: the list must not be empty, and an id must stand alone in its term
                  rule: "!self.all(t, has(t.id) && (has(t.tags) || has(t.ownerID) || has(t.instanceMatchCriteria)))"
              connectionTracking:
                description: >-
                  How long idle connections are tracked, in seconds. Restricts nodes to Nitro
                  types.
                properties:
                  tcpEstablishedTimeout:
                    format: int32
                    maximum: 432000
                    minimum: 60
                    type: integer
                  udpStreamTimeout:
                    format: int32
                    maximum: 180
                    minimum: 60
                    type: integer
                  udpTimeout:
                    format: int32
                    maximum: 60
                    minimum: 30
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: give at least one timeout
                  rule: >-
                    has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) ||
                    has(self.udpTimeout)
              context:
                description: Passed to CreateFleet as its `Context`.
                type: string
              cpuOptions:
                properties:
                  nestedVirtualization:
                    description: "`enabled` restricts nodes to the types that support it."
                    enum:
                    - enabled
                    - disabled
                    type: string
                type: object
              detailedMonitoring:
                description: Turns on CloudWatch's detailed monitoring.
                type: boolean
              enclaveOptions:
                properties:
                  enabled:
                    description: Turns on Nitro Enclaves, and restricts nodes to the types that support them.
                    type: boolean
                type: object
              instanceProfile:
                description: An existing instance profile, in place of `role`.
                type: string
                x-kubernetes-validations:
                - message: must not be empty
                  rule: self != ''
              instanceStorePolicy:
                description: "`RAID0` stripes the local disks and keeps ephemeral storage on them."
                enum:
                - RAID0
                type: string
              ipPrefixCount:
                description: How many address prefixes each interface starts with.
                format: int32
                minimum: 0
                type: integer
              kubelet:
                description: Kubelet settings. AL2023 also takes any other field of a KubeletConfiguration.
                properties:
                  clusterDNS:
                    description: The default is the address of the Service kube-system/kube-dns.
                    items:
                      type: string
                    type: array
                  cpuCFSQuota:
                    description: Whether CPU limits are enforced.
                    type: boolean
                  evictionHard:
                    additionalProperties:
                      pattern: >-
                        ^((\d{1,2}(\.\d{1,2})?|100(\.0{1,2})?)%|(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?)?$
                      type: string
                    description: By signal, the amount or percentage below which pods are evicted at once.
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the signals are ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                        'imagefs.available', 'imagefs.inodesFree', 'pid.available']
                      rule: >-
                        self.all(s, s in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                        'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                  evictionMaxPodGracePeriod:
                    description: The most seconds that a pod gets to stop after a soft threshold.
                    format: int32
                    type: integer
                  evictionSoft:
                    additionalProperties:
                      pattern: >-
                        ^((\d{1,2}(\.\d{1,2})?|100(\.0{1,2})?)%|(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?)?$
                      type: string
                    description: >-
                      By signal, the amount or percentage below which pods are evicted after a grace
                      period.
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the signals are ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                        'imagefs.available', 'imagefs.inodesFree', 'pid.available']
                      rule: >-
                        self.all(s, s in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                        'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                  evictionSoftGracePeriod:
                    additionalProperties:
                      type: string
                    description: By signal, how long a soft threshold must be crossed.
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        the signals are ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                        'imagefs.available', 'imagefs.inodesFree', 'pid.available']
                      rule: >-
                        self.all(s, s in ['memory.available', 'nodefs.available', 'nodefs.inodesFree',
                        'imagefs.available', 'imagefs.inodesFree', 'pid.available'])
                  imageGCHighThresholdPercent:
                    description: The disk usage at which unused images are deleted.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  imageGCLowThresholdPercent:
                    description: The disk usage at which deleting images stops.
                    format: int32
                    maximum: 100
                    minimum: 0
                    type: integer
                  kubeReserved:
                    additionalProperties:
                      pattern: >-
                        ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      type: string
                    description: Kept from pods, for the kubelet and the container runtime.
                    type: object
                    x-kubernetes-validations:
                    - message: only cpu, memory, ephemeral-storage and pid can be reserved
                      rule: >-
                        self.all(r, r == 'cpu' || r == 'memory' || r == 'ephemeral-storage' || r ==
                        'pid')
                    - message: a reservation cannot be negative
                      rule: self.all(r, !self[r].startsWith('-'))
                  maxPods:
                    description: The default is what the instance type's network interfaces can address.
                    format: int32
                    minimum: 0
                    type: integer
                  podsPerCore:
                    description: Lowers the number of pods to this many for each vCPU.
                    format: int32
                    minimum: 0
                    type: integer
                  systemReserved:
                    additionalProperties:
                      pattern: >-
                        ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      type: string
                    description: Kept from pods, for the operating system.
                    type: object
                    x-kubernetes-validations:
                    - message: only cpu, memory, ephemeral-storage and pid can be reserved
                      rule: >-
                        self.all(r, r == 'cpu' || r == 'memory' || r == 'ephemeral-storage' || r ==
                        'pid')
                    - message: a reservation cannot be negative
                      rule: self.all(r, !self[r].startsWith('-'))
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: imageGCHighThresholdPercent must be above imageGCLowThresholdPercent
                  rule: "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent"
                - message: each signal in evictionSoft must also be in evictionSoftGracePeriod
                  rule: "!has(self.evictionSoft) || self.evictionSoft.all(s, has(self.evictionSoftGracePeriod) && s in self.evictionSoftGracePeriod)"
                - message: each signal in evictionSoftGracePeriod must also be in evictionSoft
                  rule: "!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(s, has(self.evictionSoft) && s in self.evictionSoft)"
              metadataOptions:
                default:
                  httpEndpoint: enabled
                  httpProtocolIPv6: disabled
                  httpPutResponseHopLimit: 1
                  httpTokens: required
                description: >-
                  How the instance metadata service answers. The defaults keep pods away from the
                  node's role.
                properties:
                  httpEndpoint:
                    default: enabled
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpProtocolIPv6:
                    default: disabled
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpPutResponseHopLimit:
                    default: 1
                    format: int64
                    maximum: 64
                    minimum: 1
                    type: integer
                  httpTokens:
                    default: required
                    enum:
                    - required
                    - optional
                    type: string
                type: object
              networkInterfaces:
                description: The interfaces that a node starts with, in place of the single default one.
                items:
                  properties:
                    deviceIndex:
                      format: int32
                      minimum: 0
                      type: integer
                    interfaceType:
                      enum:
                      - interface
                      - efa-only
                      type: string
                    networkCardIndex:
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - networkCardIndex
                  - deviceIndex
                  - interfaceType
                  type: object
                maxItems: 150
                type: array
                x-kubernetes-validations:
                - message: device 0 of card 0 must be listed, with the interfaceType interface
                  rule: >-
                    self.size() == 0 || self.exists(i, i.networkCardIndex == 0 && i.deviceIndex ==
                    0 && i.interfaceType == 'interface')
                - message: each device of a card can be listed only once
                  rule: >-
                    self.all(i, self.exists_one(j, i.networkCardIndex == j.networkCardIndex &&
                    i.deviceIndex == j.deviceIndex))
                - message: a card can have only one efa-only interface
                  rule: >-
                    self.all(i, i.interfaceType != 'efa-only' || self.exists_one(j,
                    i.networkCardIndex == j.networkCardIndex && j.interfaceType == 'efa-only'))
              placementGroupSelector:
                description: An existing placement group to start nodes in.
                properties:
                  id:
                    pattern: ^pg-[0-9a-z]+$
                    type: string
                  name:
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: give either a name or an id
                  rule: has(self.name) != has(self.id)
              role:
                description: The nodes' IAM role, for which the controller manages an instance profile.
                type: string
                x-kubernetes-validations:
                - message: must not be empty
                  rule: self != ''
              securityGroupSelectorTerms:
                description: The security groups that every node gets. A group needs to match one term.
                items:
                  properties:
                    id:
                      pattern: sg-[0-9a-z]+
                      type: string
                    name:
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the group must all have. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a selector's tags need both a key and a value
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: give at least one term
                  rule: self.size() > 0
                - message: each term needs tags, an id or a name
                  rule: self.all(t, has(t.tags) || has(t.id) || has(t.name))
                - message: an id must stand alone in its term
                  rule: "!self.all(t, has(t.id) && (has(t.tags) || has(t.name)))"
                - message: a name must stand alone in its term
                  rule: "!self.all(t, has(t.name) && (has(t.tags) || has(t.id)))"
              subnetSelectorTerms:
                description: The subnets that nodes may start in. A subnet needs to match one term.
                items:
                  properties:
                    id:
                      pattern: subnet-[0-9a-z]+
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that the subnet must all have. The value `*` matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: a selector's tags need both a key and a value
                        rule: self.all(k, k != '' && self[k] != '')
                  type: object
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: give at least one term
                  rule: self.size() > 0
                - message: each term needs tags or an id
                  rule: self.all(t, has(t.tags) || has(t.id))
                - message: an id must stand alone in its term
                  rule: "!self.all(t, has(t.id) && has(t.tags))"
              tags:
                additionalProperties:
                  type: string
                description: Tags for instances, volumes, network interfaces and launch templates.
                type: object
                x-kubernetes-validations:
                - message: a tag needs a key
                  rule: self.all(k, k != '')
                - message: tags under kubernetes.io/cluster are the controller's to set
                  rule: self.all(k, !k.startsWith('kubernetes.io/cluster'))
                - message: the tag eks:eks-cluster-name is the controller's to set
                  rule: "!('eks:eks-cluster-name' in self)"
                - message: the tag karpenter.sh/nodepool is the controller's to set
                  rule: "!('karpenter.sh/nodepool' in self)"
                - message: the tag karpenter.sh/nodeclaim is the controller's to set
                  rule: "!('karpenter.sh/nodeclaim' in self)"
                - message: the tag karpenter.k8s.aws/ec2nodeclass is the controller's to set
                  rule: "!('karpenter.k8s.aws/ec2nodeclass' in self)"
              userData:
                description: >-
                  Merged with the settings that join a node to the cluster. The family `Custom`
                  takes it as it is.
                type: string
            required:
            - amiSelectorTerms
            - securityGroupSelectorTerms
            - subnetSelectorTerms
            type: object
            x-kubernetes-validations:
            - message: set amiFamily, or an alias in amiSelectorTerms
              rule: has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))
            - message: with the alias al2, amiFamily can only be AL2 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily == 'AL2' || self.amiFamily == 'Custom' || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('al2@'))"
            - message: with the alias al2023, amiFamily can only be AL2023 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily == 'AL2023' || self.amiFamily == 'Custom' || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('al2023@'))"
            - message: with the alias bottlerocket, amiFamily can only be Bottlerocket or Custom
              rule: "!has(self.amiFamily) || self.amiFamily == 'Bottlerocket' || self.amiFamily == 'Custom' || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('bottlerocket@'))"
            - message: with the alias windows2019, amiFamily can only be Windows2019 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily == 'Windows2019' || self.amiFamily == 'Custom' || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('windows2019@'))"
            - message: with the alias windows2022, amiFamily can only be Windows2022 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily == 'Windows2022' || self.amiFamily == 'Custom' || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('windows2022@'))"
            - message: with the alias windows2025, amiFamily can only be Windows2025 or Custom
              rule: "!has(self.amiFamily) || self.amiFamily == 'Windows2025' || self.amiFamily == 'Custom' || !self.amiSelectorTerms.exists(t, has(t.alias) && t.alias.startsWith('windows2025@'))"
            - message: set exactly one of role and instanceProfile
              rule: has(self.role) != has(self.instanceProfile)
          status:
            description: What the selectors matched.
            properties:
              amis:
                description: Newest first. An instance type gets the first whose requirements it meets.
                items:
                  properties:
                    deprecated:
                      type: boolean
                    id:
                      type: string
                    name:
                      type: string
                    requirements:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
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
                      type: array
                  required:
                  - id
                  - requirements
                  type: object
                type: array
              capacityReservations:
                items:
                  properties:
                    availabilityZone:
                      type: string
                    endTime:
                      format: date-time
                      type: string
                    id:
                      pattern: ^cr-[0-9a-z]+$
                      type: string
                    instanceMatchCriteria:
                      enum:
                      - open
                      - targeted
                      type: string
                    instanceType:
                      type: string
                    interruptible:
                      type: boolean
                    ownerID:
                      pattern: ^[0-9]{12}$
                      type: string
                    reservationType:
                      default: default
                      enum:
                      - default
                      - capacity-block
                      type: string
                    state:
                      default: active
                      description: "`expiring` in a capacity block's last 40 minutes, when its nodes are drained."
                      enum:
                      - active
                      - expiring
                      type: string
                  required:
                  - id
                  - availabilityZone
                  - instanceType
                  - instanceMatchCriteria
                  - ownerID
                  type: object
                type: array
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
                      minimum: 0
                      type: integer
                    reason:
                      maxLength: 1024
                      minLength: 1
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
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              instanceProfile:
                type: string
              securityGroups:
                items:
                  properties:
                    id:
                      type: string
                    name:
                      type: string
                  required:
                  - id
                  type: object
                type: array
              subnets:
                items:
                  properties:
                    id:
                      type: string
                    zone:
                      type: string
                    zoneID:
                      type: string
                  required:
                  - id
                  - zone
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
