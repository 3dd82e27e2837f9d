# Generated from crates/api. To update: UPDATE_CRDS=1 cargo test --workspace --test api
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: capacitybuffers.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  names:
    categories:
    - autoscaling
    kind: CapacityBuffer
    plural: capacitybuffers
    shortNames:
    - cb
    singular: capacitybuffer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provisioningStrategy
      name: Strategy
      type: string
    - jsonPath: .status.podTemplateRef.name
      name: PodTemplate
      type: string
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.conditions[*].type
      name: ConditionsType
      type: string
    - jsonPath: .status.conditions[*].status
      name: ConditionsStatus
      type: string
    - jsonPath: .status.conditions[*].reason
      name: ConditionsReason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A CapacityBuffer keeps room for pods that do not exist yet.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The shape of the spare pods, and how many to keep room for.
            properties:
              limits:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: >-
                  The most that the spare pods may request in all. Without a count, as many are
                  kept as fit.
                type: object
              percentage:
                description: >-
                  How many pods to keep room for, as a percentage of the replicas of scalableRef,
                  rounded up.
                format: int32
                minimum: 0.0
                type: integer
              podTemplateRef:
                description: A PodTemplate in the buffer's namespace, which gives the spare pods their shape.
                properties:
                  name:
                    description: The PodTemplate's name.
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              provisioningStrategy:
                default: buffer.x-k8s.io/active-capacity
                description: How the room is kept. It is only copied to the status.
                type: string
              replicas:
                description: How many pods to keep room for. With percentage, the larger count applies.
                format: int32
                minimum: 0.0
                type: integer
              scalableRef:
                description: A workload in the buffer's namespace, which gives the spare pods their shape.
                properties:
                  apiGroup:
                    description: The workload's API group.
                    type: string
                  kind:
                    description: Deployment, StatefulSet or ReplicaSet.
                    minLength: 1
                    type: string
                  name:
                    description: The workload's name.
                    minLength: 1
                    type: string
                required:
                - kind
                - name
                type: object
            type: object
            x-kubernetes-validations:
            - message: podTemplateRef and scalableRef cannot both be set
              rule: "!has(self.podTemplateRef) || !has(self.scalableRef)"
            - message: podTemplateRef needs replicas or limits
              rule: "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)"
          status:
            description: What the buffer resolved to.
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
              podTemplateGeneration:
                description: The generation of the PodTemplate that was read.
                format: int64
                type: integer
              podTemplateRef:
                description: A PodTemplate in the buffer's namespace, which gives the spare pods their shape.
                properties:
                  name:
                    description: The PodTemplate's name.
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              provisioningStrategy:
                description: The strategy in the spec.
                type: string
              replicas:
                description: How many pods room is kept for.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
