# Generated from the controller's types.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    tenon.sh/version: "0.1.0"
  name: nodeoverlays.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeOverlay
    plural: nodeoverlays
    shortNames:
    - overlays
    singular: nodeoverlay
  scope: Cluster
  versions:
  - additionalPrinterColumns:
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
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A correction to the prices or extended resources of instance types.
        properties:
          spec:
            description: Which offerings to correct, and how.
            properties:
              capacity:
                additionalProperties:
                  pattern: >-
                    ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+))?$
                  x-kubernetes-int-or-string: true
                description: Extended resources to add.
                type: object
                x-kubernetes-validations:
                - message: an overlay can only add extended resources
                  rule: "!self.exists(name, name in ['cpu', 'memory', 'ephemeral-storage', 'pods'])"
              price:
                description: The hourly price to use.
                pattern: ^\d+(\.\d+)?$
                type: string
              priceAdjustment:
                description: A signed amount or percentage to add to the price.
                pattern: ^([+-]\d*\.?\d+|\+\d*\.?\d+%|-(\d{1,2}(\.\d+)?|100)%)$
                type: string
              requirements:
                description: >-
                  The offerings that the overlay applies to. A pool's name and labels can be
                  matched too.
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
                - message: operator 'NotIn' needs at least one value
                  rule: self.all(r, r.operator != 'NotIn' || has(r.values) && r.values.size() > 0)
              weight:
                description: Where overlays overlap, the one of higher weight applies.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                type: integer
            required:
            - requirements
            type: object
            x-kubernetes-validations:
            - message: set 'price' or 'priceAdjustment', not both
              rule: "!(has(self.price) && has(self.priceAdjustment))"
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
            type: object
        required:
        - spec
        title: NodeOverlay
        type: object
    served: true
    storage: true
    subresources:
      status: {}
