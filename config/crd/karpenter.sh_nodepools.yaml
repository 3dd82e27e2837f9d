# Generated from crates/api. To update: UPDATE_CRDS=1 cargo test --workspace --test api
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
        description: A NodePool says which nodes may be launched for pending pods.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which nodes the pool may launch, how many, and when they may be disrupted.
            properties:
              disruption:
                default:
                  consolidateAfter: 0s
                description: When the pool's nodes may be removed or replaced.
                properties:
                  budgets:
                    default:
                    - nodes: 10%
                    description: How many nodes may be disrupted at once. The smallest active budget applies.
                    items:
                      description: A cap on how many nodes may be disrupted at once.
                      properties:
                        duration:
                          description: How long it stays active each time, in hours and minutes.
                          pattern: ^([0-9]+h([0-9]+m)?|[0-9]+m)(0s)?$
                          type: string
                        nodes:
                          default: 10%
                          description: A count, or a percentage of the pool's nodes that is rounded up.
                          pattern: ^([0-9]+|([0-9]{1,2}|100)%)$
                          type: string
                        reasons:
                          description: The reasons that it caps. Absent means all.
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
                          description: "When it becomes active: five cron fields in UTC, or a macro such as @daily. Absent means always."
                          pattern: ^(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\s*\S+(\s+\S+){4}\s*)$
                          type: string
                      required:
                      - nodes
                      type: object
                    maxItems: 50
                    type: array
                    x-kubernetes-validations:
                    - message: schedule and duration must be set together
                      rule: self.all(b, has(b.schedule) == has(b.duration))
                  consolidateAfter:
                    description: >-
                      How long a node's pods must stay unchanged before it may be consolidated, or
                      Never.
                    pattern: ^(([0-9]+[smh])+|Never)$
                    type: string
                  consolidationPolicy:
                    default: WhenEmptyOrUnderutilized
                    description: Which nodes may be consolidated.
                    enum:
                    - WhenEmpty
                    - WhenEmptyOrUnderutilized
                    - Balanced
                    type: string
                required:
                - consolidateAfter
                type: object
              limits:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The most capacity that the pool's nodes may have in all. The key `nodes` counts
                  nodes.
                type: object
              replicas:
                description: "Makes the pool static: it keeps this many nodes, whatever the pods need."
                format: int64
                minimum: 0.0
                type: integer
              template:
                description: What the pool's NodeClaims are made from.
                properties:
                  metadata:
                    description: What is copied to each NodeClaim and Node.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for each node.
                        type: object
                      labels:
                        additionalProperties:
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                          type: string
                        description: Labels for each node. Pods may select on them.
                        maxProperties: 100
                        type: object
                        x-kubernetes-validations:
                        - message: label domain karpenter.sh is restricted to its well-known labels
                          rule: >-
                            self.all(key, key in ['karpenter.sh/nodepool', 'karpenter.sh/capacity-type'] ||
                            !key.find('^[^/]+').endsWith('karpenter.sh'))
                        - message: label domain karpenter.k8s.aws is restricted to its well-known labels
                          rule: >-
                            self.all(key, key in ['karpenter.k8s.aws/capacity-reservation-id',
                            'karpenter.k8s.aws/capacity-reservation-type',
                            'karpenter.k8s.aws/capacity-reservation-interruptible', 'karpenter.k8s.aws/placement-group-id',
                            'karpenter.k8s.aws/placement-group-partition', 'karpenter.k8s.aws/ec2nodeclass',
                            'karpenter.k8s.aws/instance-hypervisor', 'karpenter.k8s.aws/instance-encryption-in-transit-supported',
                            'karpenter.k8s.aws/instance-category', 'karpenter.k8s.aws/instance-capability-flex',
                            'karpenter.k8s.aws/instance-family', 'karpenter.k8s.aws/instance-generation',
                            'karpenter.k8s.aws/instance-size', 'karpenter.k8s.aws/instance-local-nvme',
                            'karpenter.k8s.aws/instance-cpu', 'karpenter.k8s.aws/instance-cpu-manufacturer',
                            'karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz',
                            'karpenter.k8s.aws/instance-memory', 'karpenter.k8s.aws/instance-ebs-bandwidth',
                            'karpenter.k8s.aws/instance-network-bandwidth', 'karpenter.k8s.aws/instance-tenancy',
                            'karpenter.k8s.aws/instance-gpu-name', 'karpenter.k8s.aws/instance-gpu-manufacturer',
                            'karpenter.k8s.aws/instance-gpu-count', 'karpenter.k8s.aws/instance-gpu-memory',
                            'karpenter.k8s.aws/instance-accelerator-name', 'karpenter.k8s.aws/instance-accelerator-manufacturer',
                            'karpenter.k8s.aws/instance-accelerator-count'] ||
                            !key.find('^[^/]+').endsWith('karpenter.k8s.aws'))
                        - message: label karpenter.sh/nodepool is restricted
                          rule: self.all(key, key != 'karpenter.sh/nodepool')
                        - message: label kubernetes.io/hostname is restricted
                          rule: self.all(key, key != 'kubernetes.io/hostname')
                    type: object
                  spec:
                    description: What each node must be.
                    properties:
                      expireAfter:
                        default: 720h
                        description: How long a node may live, or Never.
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
                        x-kubernetes-validations:
                        - message: nodeClassRef.group is immutable
                          rule: self.group == oldSelf.group
                        - message: nodeClassRef.kind is immutable
                          rule: self.kind == oldSelf.kind
                      requirements:
                        description: The labels that a node may have. A pod's own requirements narrow them further.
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
                              - message: label karpenter.sh/nodepool is restricted
                                rule: self != 'karpenter.sh/nodepool'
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
                      startupTaints:
                        description: >-
                          Taints that something else removes while a node starts. Pods need not tolerate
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
                        description: Taints that each node keeps.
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
                required:
                - spec
                type: object
              weight:
                description: Pools of greater weight are tried first. Absent counts as 0.
                format: int32
                maximum: 100.0
                minimum: 1.0
                type: integer
            required:
            - template
            type: object
            x-kubernetes-validations:
            - message: replicas cannot be added to or removed from an existing NodePool
              rule: has(self.replicas) == has(oldSelf.replicas)
            - message: weight cannot be set together with replicas
              rule: "!has(self.replicas) || !has(self.weight)"
            - message: only limits.nodes can be set together with replicas
              rule: "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)"
          status:
            description: What the pool has now.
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
              nodeClassObservedGeneration:
                description: The generation of the node class that NodeRegistrationHealthy speaks of.
                format: int64
                type: integer
              nodes:
                default: 0
                description: How many nodes it has.
                format: int64
                type: integer
              resources:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The summed capacity of its nodes, without those that are leaving.
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.nodes
      status: {}
