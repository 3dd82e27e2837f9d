# Generated from crates/api. To update: UPDATE_CRDS=1 cargo test --workspace --test api
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeclaims.karpenter.sh
spec:
  group: karpenter.sh
  names:
    categories:
    - karpenter
    kind: NodeClaim
    plural: nodeclaims
    singular: nodeclaim
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.node\.kubernetes\.io/instance-type
      name: Type
      type: string
    - jsonPath: .metadata.labels.karpenter\.sh/capacity-type
      name: Capacity
      type: string
    - jsonPath: .metadata.labels.topology\.kubernetes\.io/zone
      name: Zone
      type: string
    - jsonPath: .status.nodeName
      name: Node
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.imageID
      name: ImageID
      priority: 1
      type: string
    - jsonPath: .status.providerID
      name: ID
      priority: 1
      type: string
    - jsonPath: .metadata.labels.karpenter\.sh/nodepool
      name: NodePool
      priority: 1
      type: string
    - jsonPath: .spec.nodeClassRef.name
      name: NodeClass
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Drifted")].status
      name: Drifted
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A NodeClaim is the request for one node, and the record of its life.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the node must be. It cannot be changed.
            properties:
              expireAfter:
                default: 720h
                description: How long the node may live, or Never.
                pattern: ^(([0-9]+[smh])+|Never)$
                type: string
              nodeClassRef:
                description: The node class that holds the cloud's settings for the node.
                properties:
                  group:
                    description: "The class's API group: karpenter.k8s.aws."
                    pattern: ^[^/]*$
                    type: string
                    x-kubernetes-validations:
                    - message: group may not be empty
                      rule: self != ''
                  kind:
                    description: "The class's kind: EC2NodeClass."
                    type: string
                    x-kubernetes-validations:
                    - message: kind may not be empty
                      rule: self != ''
                  name:
                    description: The class's name.
                    type: string
                    x-kubernetes-validations:
                    - message: name may not be empty
                      rule: self != ''
                required:
                - group
                - kind
                - name
                type: object
              requirements:
                description: The labels that the node may have.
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
                      - message: label kubernetes.io/hostname is restricted
                        rule: self != 'kubernetes.io/hostname'
                    minValues:
                      description: >-
                        The fewest distinct values of this label that a launch must be able to choose
                        from.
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
                - message: minValues cannot be more than the number of values
                  rule: >-
                    self.all(r, r.operator != 'In' || !has(r.minValues) || (has(r.values) &&
                    size(r.values) >= r.minValues))
              resources:
                description: What the node must have room for.
                properties:
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: >-
                      The sum of the requests of the pods that it was planned for, DaemonSets
                      included.
                    type: object
                type: object
              startupTaints:
                description: >-
                  Taints that something else removes while the node starts. Pods need not
                  tolerate them.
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
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              taints:
                description: Taints that the node keeps.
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
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    timeAdded:
                      format: date-time
                      type: string
                    value:
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                  required:
                  - effect
                  - key
                  type: object
                type: array
              terminationGracePeriod:
                description: >-
                  How long a drain may take before the remaining pods are deleted. Unlimited if
                  absent.
                pattern: ^([0-9]+[smh])+$
                type: string
            required:
            - nodeClassRef
            - requirements
            type: object
            x-kubernetes-validations:
            - message: spec is immutable
              rule: self == oldSelf
          status:
            description: What has become of the claim.
            properties:
              allocatable:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The part of its capacity that is expected to be left for pods.
                type: object
              capacity:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The resources that the node is expected to have.
                type: object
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
              imageID:
                description: The image that the instance runs.
                type: string
              lastPodEventTime:
                description: When a pod last came to the node or left it.
                format: date-time
                type: string
              nodeName:
                description: The name of the Node, once it has registered.
                type: string
              providerID:
                description: The instance, as the Node's spec.providerID names it.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
