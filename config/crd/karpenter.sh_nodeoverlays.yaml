# Generated from crates/api. To update: UPDATE_CRDS=1 cargo test --workspace --test api
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
        description: A NodeOverlay corrects the prices or the capacity of instance types.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which offerings to correct, and how.
            properties:
              capacity:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: Extended resources that nodes of these types will have.
                type: object
                x-kubernetes-validations:
                - message: capacity cannot name cpu, memory, ephemeral-storage or pods
                  rule: "!['cpu', 'memory', 'ephemeral-storage', 'pods'].exists(name, name in self)"
              price:
                description: The price to use instead, in dollars an hour.
                pattern: ^[0-9]+(\.[0-9]+)?$
                type: string
              priceAdjustment:
                description: "A signed change to the price: dollars an hour, such as +0.05, or a percentage, such as -30%."
                pattern: ^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-([0-9]{1,2}(\.[0-9]+)?|100)%)$
                type: string
              requirements:
                description: The offerings that it applies to. An empty list matches all.
                items:
                  properties:
                    key:
                      description: The label.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: label domain karpenter.sh is restricted to its well-known labels
                        rule: >-
                          self in ['karpenter.sh/nodepool', 'karpenter.sh/capacity-type'] ||
                          !self.find('^[^/]+').endsWith('karpenter.sh')
                      - message: label domain karpenter.k8s.aws is restricted to its well-known labels
                        rule: >-
                          self in ['karpenter.k8s.aws/capacity-reservation-id',
                          'karpenter.k8s.aws/capacity-reservation-type', 'karpenter.k8s.aws/capacity-reservation-interruptible',
                          'karpenter.k8s.aws/placement-group-id',
                          'karpenter.k8s.aws/placement-group-partition', 'karpenter.k8s.aws/ec2nodeclass', 'karpenter.k8s.aws/instance-hypervisor',
                          'karpenter.k8s.aws/instance-encryption-in-transit-supported',
                          'karpenter.k8s.aws/instance-category', 'karpenter.k8s.aws/instance-capability-flex',
                          'karpenter.k8s.aws/instance-family', 'karpenter.k8s.aws/instance-generation',
                          'karpenter.k8s.aws/instance-size', 'karpenter.k8s.aws/instance-local-nvme',
                          'karpenter.k8s.aws/instance-cpu', 'karpenter.k8s.aws/instance-cpu-manufacturer',
                          'karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz', 'karpenter.k8s.aws/instance-memory',
                          'karpenter.k8s.aws/instance-ebs-bandwidth', 'karpenter.k8s.aws/instance-network-bandwidth',
                          'karpenter.k8s.aws/instance-tenancy', 'karpenter.k8s.aws/instance-gpu-name',
                          'karpenter.k8s.aws/instance-gpu-manufacturer',
                          'karpenter.k8s.aws/instance-gpu-count', 'karpenter.k8s.aws/instance-gpu-memory',
                          'karpenter.k8s.aws/instance-accelerator-name', 'karpenter.k8s.aws/instance-accelerator-manufacturer',
                          'karpenter.k8s.aws/instance-accelerator-count'] ||
                          !self.find('^[^/]+').endsWith('karpenter.k8s.aws')
                      - message: label karpenter.k8s.aws/instance-tenancy is restricted
                        rule: self != 'karpenter.k8s.aws/instance-tenancy'
                      - message: label karpenter.k8s.aws/capacity-reservation-id is restricted
                        rule: self != 'karpenter.k8s.aws/capacity-reservation-id'
                      - message: label karpenter.k8s.aws/capacity-reservation-type is restricted
                        rule: self != 'karpenter.k8s.aws/capacity-reservation-type'
                      - message: label karpenter.k8s.aws/capacity-reservation-interruptible is restricted
                        rule: self != 'karpenter.k8s.aws/capacity-reservation-interruptible'
                      - message: label karpenter.k8s.aws/placement-group-id is restricted
                        rule: self != 'karpenter.k8s.aws/placement-group-id'
                      - message: label karpenter.k8s.aws/placement-group-partition is restricted
                        rule: self != 'karpenter.k8s.aws/placement-group-partition'
                      - message: label kubernetes.io/hostname is restricted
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
                      description: The values for In and NotIn, or one integer for Gt, Lt, Gte and Lte.
                      items:
                        type: string
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-validations:
                - message: operator In needs at least one value
                  rule: self.all(r, r.operator != 'In' || (has(r.values) && size(r.values) > 0))
                - message: operators Gt, Lt, Gte and Lte need exactly one integer, 0 or more
                  rule: >-
                    self.all(r, !(r.operator in ['Gt', 'Lt', 'Gte', 'Lte']) || (has(r.values) &&
                    size(r.values) == 1 && int(r.values[0]) >= 0))
                - message: operator NotIn needs at least one value
                  rule: self.all(r, r.operator != 'NotIn' || (has(r.values) && size(r.values) > 0))
              weight:
                description: Where overlays overlap, the one of greatest weight wins. Absent counts as 0.
                format: int32
                maximum: 10000.0
                minimum: 1.0
                type: integer
            required:
            - requirements
            type: object
            x-kubernetes-validations:
            - message: price and priceAdjustment cannot both be set
              rule: "!has(self.price) || !has(self.priceAdjustment)"
          status:
            description: Whether the overlay is in force.
            properties:
              conditions:
                description: What is known about the object, one entry for each type.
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
                      pattern: ^([A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?)?$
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
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                  required:
                  - lastTransitionTime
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
        type: object
    served: true
    storage: true
    subresources:
      status: {}
