apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machineclasses.inventory.example.com
spec:
  group: inventory.example.com
  scope: Cluster
  names: {kind: MachineClass, plural: machineclasses}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image:
                  description: What machines boot. A change replaces their nodes.
                  type: string
                  pattern: ^[A-Za-z0-9][A-Za-z0-9._:/@-]{0,252}$
                types:
                  description: The inventory's types that this class may use. The default is all.
                  type: array
                  items: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
