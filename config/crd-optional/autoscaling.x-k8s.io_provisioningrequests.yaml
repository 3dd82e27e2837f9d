# Generated from crates/api. To update: UPDATE_CRDS=1 cargo test --workspace --test api
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  names:
    kind: ProvisioningRequest
    plural: provisioningrequests
    shortNames:
    - provreq
    - provreqs
    singular: provisioningrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Provisioned")].status
      name: Provisioned
      type: string
    - jsonPath: .status.conditions[?(@.type=="Failed")].status
      name: Failed
      type: string
    - jsonPath: .status.provisioningClassDetails.zone
      name: Zone
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.provisioningClassName
      name: Class
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A ProvisioningRequest asks for room for a group of pods, all or nothing.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The pods to find room for, and how. It cannot be changed.
            properties:
              parameters:
                additionalProperties:
                  maxLength: 255
                  type: string
                description: Options of the class, such as ValidUntilSeconds.
                maxProperties: 100
                type: object
              podSets:
                description: The groups of pods, all of which get room or none.
                items:
                  properties:
                    count:
                      description: How many such pods there will be.
                      format: int32
                      minimum: 1.0
                      type: integer
                    podTemplateRef:
                      description: A PodTemplate in the request's namespace, which gives the pods their shape.
                      properties:
                        name:
                          description: The PodTemplate's name.
                          maxLength: 253
                          type: string
                      type: object
                  required:
                  - podTemplateRef
                  - count
                  type: object
                maxItems: 32
                minItems: 1
                type: array
              provisioningClassName:
                description: Who serves the request, and whether nodes are bought for it.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - podSets
            - provisioningClassName
            type: object
            x-kubernetes-validations:
            - message: the spec cannot be changed
              rule: self == oldSelf
          status:
            description: What has become of the request.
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
              provisioningClassDetails:
                additionalProperties:
                  maxLength: 32768
                  type: string
                description: Facts about the room, such as its zone.
                maxProperties: 64
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
