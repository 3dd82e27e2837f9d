# Generated from crates/api. To update: UPDATE_CRDS=1 cargo test --workspace --test api
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ec2nodeclasses.karpenter.k8s.aws
spec:
  group: karpenter.k8s.aws
  names:
    categories:
    - karpenter
    kind: EC2NodeClass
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
        description: An EC2NodeClass holds the AWS settings that a pool's nodes share.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Where instances are launched, from which image, and how they are set up.
            properties:
              amiFamily:
                description: Decides the form of the user data and the default disks. An alias implies it.
                enum:
                - AL2
                - AL2023
                - Bottlerocket
                - Windows2019
                - Windows2022
                - Windows2025
                - Custom
                type: string
              amiSelectorTerms:
                description: The images to launch from. The newest that suits an instance type is used.
                items:
                  description: Selects images by alias, by id, by SSM parameter, or by name and tags.
                  properties:
                    alias:
                      description: "A release of the images that EKS publishes, as family@version: al2023@latest or al2023@v20240807."
                      maxLength: 30
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          alias must be family@version, with one of the families al2, al2023,
                          bottlerocket, windows2019, windows2022, windows2025
                        rule: >-
                          self.matches('^(al2|al2023|bottlerocket|windows2019|windows2022|windows2025)@.+$')
                      - message: Windows aliases accept only @latest
                        rule: "!self.startsWith('windows') || self.endsWith('@latest')"
                    id:
                      description: The image's id.
                      pattern: ami-[0-9a-z]+
                      type: string
                    name:
                      description: The image's name. It may hold wildcards.
                      type: string
                    owner:
                      description: The account that owns the image, or self, amazon or aws-marketplace.
                      type: string
                    ssmParameter:
                      description: The name or ARN of an SSM parameter that holds the image's id.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all match. The value * matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: tag keys and values may not be empty
                        rule: self.all(key, key != '' && self[key] != '')
                  type: object
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: each term needs one of alias, id, name, tags, ssmParameter
                  rule: >-
                    self.all(t, has(t.alias) || has(t.id) || has(t.name) || has(t.tags) ||
                    has(t.ssmParameter))
                - message: id cannot be combined with alias, name, owner, tags
                  rule: >-
                    self.all(t, !has(t.id) || !(has(t.alias) || has(t.name) || has(t.owner) ||
                    has(t.tags)))
                - message: alias cannot be combined with id, name, owner, tags
                  rule: >-
                    self.all(t, !has(t.alias) || !(has(t.id) || has(t.name) || has(t.owner) ||
                    has(t.tags)))
                - message: an alias must be the only term
                  rule: size(self) == 1 || !self.exists(t, has(t.alias))
              associatePublicIPAddress:
                description: Whether instances get a public address. If absent, the subnet decides.
                type: boolean
              blockDeviceMappings:
                description: The disks of each instance. They replace the family's defaults entirely.
                items:
                  description: One disk.
                  properties:
                    deviceName:
                      description: The device, such as /dev/xvda.
                      type: string
                    ebs:
                      description: The EBS volume that is made for the disk.
                      properties:
                        deleteOnTermination:
                          description: Whether the volume is deleted with its instance.
                          type: boolean
                        encrypted:
                          description: Whether the volume is encrypted.
                          type: boolean
                        iops:
                          description: Provisioned operations a second.
                          format: int64
                          type: integer
                        kmsKeyID:
                          description: The KMS key to encrypt with.
                          type: string
                        snapshotID:
                          description: The snapshot to start from.
                          type: string
                        throughput:
                          description: Provisioned MiB a second.
                          format: int64
                          type: integer
                        volumeInitializationRate:
                          description: MiB a second at which the snapshot is copied in.
                          format: int32
                          maximum: 300.0
                          minimum: 100.0
                          type: integer
                        volumeSize:
                          description: >-
                            A whole number of Gi (up to 59000), G (64000), Ti (58) or T (64). It is rounded
                            up to whole GiB.
                          pattern: >-
                            ^(([1-9][0-9]{0,3}|[1-4][0-9]{4}|5[0-8][0-9]{3}|59000)Gi|([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-3][0-9]{3}|64000)G|([1-9]|[1-4][0-9]|5[0-8])Ti|([1-9]|[1-5][0-9]|6[0-4])T)$
                          type: string
                        volumeType:
                          description: The kind of volume.
                          enum:
                          - standard
                          - io1
                          - io2
                          - gp2
                          - gp3
                          - sc1
                          - st1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: snapshotID or volumeSize must be set
                        rule: has(self.snapshotID) || has(self.volumeSize)
                      - message: volumeInitializationRate needs a snapshotID
                        rule: "!has(self.volumeInitializationRate) || (has(self.snapshotID) && self.snapshotID != '')"
                    rootVolume:
                      description: Marks the disk that holds the pods' ephemeral storage.
                      type: boolean
                  type: object
                maxItems: 50
                type: array
                x-kubernetes-validations:
                - message: "only one mapping can have rootVolume: true"
                  rule: self.filter(m, has(m.rootVolume) && m.rootVolume).size() <= 1
              capacityReservationSelectorTerms:
                description: The capacity reservations that instances may use.
                items:
                  description: Selects capacity reservations by id, or by tags and match criteria.
                  properties:
                    id:
                      description: The reservation's id.
                      pattern: ^cr-[0-9a-z]+$
                      type: string
                    instanceMatchCriteria:
                      description: >-
                        Whether any matching instance may use the reservation, or only one that names
                        it.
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
                      description: Tags that must all match. The value * matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: tag keys and values may not be empty
                        rule: self.all(key, key != '' && self[key] != '')
                  type: object
                maxItems: 30
                type: array
                x-kubernetes-validations:
                - message: each term needs one of id, tags, instanceMatchCriteria
                  rule: self.all(t, has(t.id) || has(t.tags) || has(t.instanceMatchCriteria))
                - message: id cannot be combined with tags, ownerID, instanceMatchCriteria
                  rule: >-
                    size(self) == 0 || !self.all(t, has(t.id) && (has(t.tags) || has(t.ownerID) ||
                    has(t.instanceMatchCriteria)))
              connectionTracking:
                description: How many seconds security groups remember an idle connection.
                properties:
                  tcpEstablishedTimeout:
                    description: For established TCP connections.
                    format: int32
                    maximum: 432000.0
                    minimum: 60.0
                    type: integer
                  udpStreamTimeout:
                    description: For UDP flows with more than one exchange.
                    format: int32
                    maximum: 180.0
                    minimum: 60.0
                    type: integer
                  udpTimeout:
                    description: For other UDP flows.
                    format: int32
                    maximum: 60.0
                    minimum: 30.0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: at least one timeout must be set
                  rule: >-
                    has(self.tcpEstablishedTimeout) || has(self.udpStreamTimeout) ||
                    has(self.udpTimeout)
              context:
                description: Passed to EC2 as the Context of each fleet request.
                type: string
              cpuOptions:
                description: Processor settings.
                properties:
                  nestedVirtualization:
                    description: Whether the instance can run virtual machines.
                    enum:
                    - enabled
                    - disabled
                    type: string
                type: object
              detailedMonitoring:
                description: Turns on CloudWatch's detailed monitoring.
                type: boolean
              enclaveOptions:
                description: Nitro Enclaves. If absent, they are turned on for a node whose pods ask for one.
                properties:
                  enabled:
                    description: Whether every instance has them. Only types that support them are then launched.
                    type: boolean
                required:
                - enabled
                type: object
              instanceProfile:
                description: An existing instance profile, instead of role.
                minLength: 1
                type: string
              instanceStorePolicy:
                description: RAID0 makes the instance store the node's ephemeral storage.
                enum:
                - RAID0
                type: string
              ipPrefixCount:
                description: How many address prefixes the primary interface gets at launch.
                format: int32
                minimum: 0.0
                type: integer
              kubelet:
                description: >-
                  Fields of the kubelet's configuration. They go into the user data, and into the
                  estimate of what a node can hold. With the gate NodeClassCEL, maxPods and the
                  values of kubeReserved and systemReserved may be formulas. Mistakes show in the
                  condition ValidationSucceeded.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              metadataOptions:
                default:
                  httpEndpoint: enabled
                  httpProtocolIPv6: disabled
                  httpPutResponseHopLimit: 1
                  httpTokens: required
                description: Access to the instance metadata service.
                properties:
                  httpEndpoint:
                    default: enabled
                    description: Whether the service answers at all.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpProtocolIPv6:
                    default: disabled
                    description: Whether it answers over IPv6.
                    enum:
                    - enabled
                    - disabled
                    type: string
                  httpPutResponseHopLimit:
                    default: 1
                    description: >-
                      How many hops its answers may travel. With 1, pods outside the host's network
                      cannot reach it.
                    format: int64
                    maximum: 64.0
                    minimum: 1.0
                    type: integer
                  httpTokens:
                    default: required
                    description: Whether requests need a session token (IMDSv2).
                    enum:
                    - required
                    - optional
                    type: string
                type: object
              networkInterfaces:
                description: The network interfaces of each instance.
                items:
                  description: One network interface.
                  properties:
                    deviceIndex:
                      description: Its position on that card.
                      format: int32
                      minimum: 0.0
                      type: integer
                    interfaceType:
                      description: An ordinary interface, or an Elastic Fabric Adapter without an address.
                      enum:
                      - interface
                      - efa-only
                      type: string
                    networkCardIndex:
                      description: The network card that it is on.
                      format: int32
                      minimum: 0.0
                      type: integer
                  required:
                  - networkCardIndex
                  - deviceIndex
                  - interfaceType
                  type: object
                maxItems: 150
                type: array
                x-kubernetes-validations:
                - message: card 0, device 0 must be listed, with interfaceType interface
                  rule: >-
                    size(self) == 0 || self.exists(i, i.networkCardIndex == 0 && i.deviceIndex == 0
                    && i.interfaceType == 'interface')
                - message: each pair of networkCardIndex and deviceIndex can be listed only once
                  rule: >-
                    self.all(i, self.exists_one(j, j.networkCardIndex == i.networkCardIndex &&
                    j.deviceIndex == i.deviceIndex))
                - message: a network card can have only one efa-only interface
                  rule: >-
                    self.all(i, i.interfaceType != 'efa-only' || self.exists_one(j,
                    j.networkCardIndex == i.networkCardIndex && j.interfaceType == 'efa-only'))
              placementGroupSelector:
                description: The placement group to launch in.
                properties:
                  id:
                    description: The group's id.
                    pattern: ^pg-[0-9a-z]+$
                    type: string
                  name:
                    description: The group's name.
                    minLength: 1
                    type: string
                type: object
                x-kubernetes-validations:
                - message: exactly one of name and id must be set
                  rule: has(self.name) != has(self.id)
              role:
                description: The IAM role of the nodes. An instance profile is made for it.
                minLength: 1
                type: string
              securityGroupSelectorTerms:
                description: The security groups of each instance. A group need match only one term.
                items:
                  description: Selects security groups by id, by name or by tags.
                  properties:
                    id:
                      description: The group's id.
                      pattern: sg-[0-9a-z]+
                      type: string
                    name:
                      description: The group's name, which is not its Name tag.
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all match. The value * matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: tag keys and values may not be empty
                        rule: self.all(key, key != '' && self[key] != '')
                  type: object
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: each term needs one of id, name, tags
                  rule: self.all(t, has(t.id) || has(t.name) || has(t.tags))
                - message: id cannot be combined with name, tags
                  rule: size(self) == 0 || !self.all(t, has(t.id) && (has(t.name) || has(t.tags)))
                - message: name cannot be combined with id, tags
                  rule: size(self) == 0 || !self.all(t, has(t.name) && (has(t.id) || has(t.tags)))
              subnetSelectorTerms:
                description: The subnets to launch in. A subnet need match only one term.
                items:
                  description: Selects subnets by id or by tags.
                  properties:
                    id:
                      description: The subnet's id.
                      pattern: subnet-[0-9a-z]+
                      type: string
                    tags:
                      additionalProperties:
                        type: string
                      description: Tags that must all match. The value * matches any.
                      maxProperties: 20
                      type: object
                      x-kubernetes-validations:
                      - message: tag keys and values may not be empty
                        rule: self.all(key, key != '' && self[key] != '')
                  type: object
                maxItems: 30
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: each term needs one of id, tags
                  rule: self.all(t, has(t.id) || has(t.tags))
                - message: id cannot be combined with tags
                  rule: size(self) == 0 || !self.all(t, has(t.id) && (has(t.tags)))
              tags:
                additionalProperties:
                  type: string
                description: Tags for the instances, volumes and launch templates.
                type: object
                x-kubernetes-validations:
                - message: tag keys may not be empty
                  rule: "!('' in self)"
                - message: tag eks:eks-cluster-name is restricted
                  rule: "!('eks:eks-cluster-name' in self)"
                - message: tag karpenter.sh/nodepool is restricted
                  rule: "!('karpenter.sh/nodepool' in self)"
                - message: tag karpenter.sh/nodeclaim is restricted
                  rule: "!('karpenter.sh/nodeclaim' in self)"
                - message: tag karpenter.k8s.aws/ec2nodeclass is restricted
                  rule: "!('karpenter.k8s.aws/ec2nodeclass' in self)"
                - message: tags that start with kubernetes.io/cluster are restricted
                  rule: self.all(key, !key.startsWith('kubernetes.io/cluster'))
              userData:
                description: Merged with the generated user data, or used as it is by the Custom family.
                type: string
            required:
            - subnetSelectorTerms
            - securityGroupSelectorTerms
            - amiSelectorTerms
            type: object
            x-kubernetes-validations:
            - message: exactly one of role and instanceProfile must be set
              rule: has(self.role) != has(self.instanceProfile)
            - message: amiFamily must be set when amiSelectorTerms has no alias
              rule: has(self.amiFamily) || self.amiSelectorTerms.exists(t, has(t.alias))
            - message: amiFamily must be Custom or the family of the alias
              rule: "!has(self.amiFamily) || self.amiFamily == 'Custom' || self.amiSelectorTerms.all(t, !has(t.alias) || t.alias.startsWith(self.amiFamily.lowerAscii() + '@'))"
          status:
            description: The AWS resources that the class resolved to.
            properties:
              amis:
                description: >-
                  The images, newest first. An instance type uses the first whose requirements it
                  meets.
                items:
                  properties:
                    deprecated:
                      type: boolean
                    id:
                      type: string
                    name:
                      type: string
                    requirements:
                      description: The instance types that it suits.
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
                description: The capacity reservations.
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
                      description: A capacity block is expiring in its last 40 minutes.
                      enum:
                      - active
                      - expiring
                      type: string
                  required:
                  - id
                  - availabilityZone
                  - instanceType
                  - ownerID
                  - instanceMatchCriteria
                  type: object
                type: array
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
              instanceProfile:
                description: The name of the instance profile.
                type: string
              securityGroups:
                description: The security groups.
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
                description: The subnets, with the most free addresses first.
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
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
