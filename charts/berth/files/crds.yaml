apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: Queue
    plural: queues
    singular: queue
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.parent
      name: Parent
      type: string
    - jsonPath: .spec.weight
      name: Weight
      type: integer
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .spec.state
      name: State
      type: string
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.waiting
      name: Waiting
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.status=="False")].reason
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Queue says who may use how much of which nodes, and who goes first.
        properties:
          spec:
            default: {}
            description: Who may use how much of which nodes, and who goes first.
            properties:
              defaultRuntime:
                description: >-
                  How long its finite work may run if it states no deadline, such as `4h`. By
                  default, maxRuntime.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              limit:
                additionalProperties:
                  maxLength: 64
                  minimum: 0.0
                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                  x-kubernetes-preserve-unknown-fields: true
                description: |-
                  The most that the queue may use over all partitions together. A resource that is not named
                  is unlimited.
                maxProperties: 64
                type: object
              maxGroups:
                description: The most groups that may be reserved at once. Lone pods do not count.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
              maxRuntime:
                description: The longest run time that its work may ask for. Work that asks for more waits.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              minRuntime:
                description: How long its work runs before it may be preempted, such as `10m`.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              namespaceSelector:
                description: The namespaces whose work may use this queue. By default, all.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              order:
                description: >-
                  Which work of one priority starts first. By default, as in the parent, or else
                  OldestFirst.
                enum:
                - OldestFirst
                - SmallestFirst
                - null
                nullable: true
                type: string
              parent:
                description: |-
                  The queue above this one. Its limits, namespaces, partitions and state bind this queue too.
                  Only queues without children take work.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              patience:
                description: |-
                  Under SmallestFirst, work that has waited so long goes first, by age. By default, as in the
                  parent, or else `12h`.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              perUser:
                description: Has the queue's users take turns, and may limit each of them.
                nullable: true
                properties:
                  limit:
                    additionalProperties:
                      maxLength: 64
                      minimum: 0.0
                      pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                      x-kubernetes-preserve-unknown-fields: true
                    description: >-
                      The most that one user may use over all partitions. A resource that is not
                      named is unlimited.
                    maxProperties: 64
                    type: object
                type: object
              priority:
                default: 0
                description: Among siblings, the work of the queue with the higher priority is placed first.
                format: int32
                type: integer
              quotas:
                description: |-
                  The partitions that the queue uses, in the order in which they are tried. With none listed,
                  it uses every partition.
                items:
                  description: What a queue may use of one partition.
                  properties:
                    guaranteed:
                      additionalProperties:
                        maxLength: 64
                        minimum: 0.0
                        pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                        x-kubernetes-preserve-unknown-fields: true
                      description: |-
                        What the queue takes back from borrowers when it needs it. It covers the queue's work in order
                        of priority, then age, and implies the same fraction of the partition's other resources. A parent
                        that names none has the sum of its children's.
                      maxProperties: 64
                      type: object
                    limit:
                      additionalProperties:
                        maxLength: 64
                        minimum: 0.0
                        pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                        x-kubernetes-preserve-unknown-fields: true
                      description: The most that the queue may use here. A resource that is not named is unlimited.
                      maxProperties: 64
                      type: object
                    partition:
                      default: default
                      description: >-
                        The value of the nodes' label `berth.dev/partition`. Nodes without it are in
                        `default`.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-validations:
                - message: a partition is listed twice
                  rule: self.all(a, self.exists_one(b, a.partition == b.partition))
              rebalanceAfter:
                description: |-
                  Work that has waited so long, such as `30m`, may evict the borrowers of sibling queues whose
                  share is larger. By default, weights evict nobody.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              state:
                default: Open
                description: Stopped admits no new work. What runs or is reserved goes on.
                enum:
                - Open
                - Stopped
                type: string
              weight:
                default: 1
                description: The queue's share of each partition, among siblings of equal priority.
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                type: integer
            type: object
          status:
            description: What the queue and its descendants use now.
            nullable: true
            properties:
              borrowed:
                description: >-
                  What it has lately borrowed while a sibling waited. That counts against its
                  share.
                items:
                  description: |-
                    What a queue has borrowed of one partition while a sibling waited. The figures halve every
                    `--usage-half-life` from asOf, and are written only when the share changes.
                  properties:
                    asOf:
                      description: When the share last changed.
                      format: date-time
                      type: string
                    partition:
                      description: The partition's name.
                      type: string
                    seconds:
                      description: In how many of those seconds the share was more than 0.
                      format: double
                      type: number
                    share:
                      description: >-
                        The fraction of the partition that it has borrowed since asOf. It is 0 if no
                        sibling waits.
                      format: double
                      type: number
                    shareSeconds:
                      description: The share, summed over every second before asOf.
                      format: double
                      type: number
                  required:
                  - asOf
                  - partition
                  - seconds
                  - share
                  - shareSeconds
                  type: object
                type: array
              children:
                description: >-
                  The queues under it. A deleted one is listed, and charged here, for as long as
                  its work runs.
                items:
                  type: string
                type: array
              conditions:
                default: []
                description: >-
                  Ready and PartitionsHaveNodes. GuaranteesFit and AdmitsItsWork appear only
                  while they are False.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              earmarks:
                description: The earmarks that the queue's own waiting work has.
                items:
                  description: Room or quota that is kept for waiting work as it comes free.
                  properties:
                    kind:
                      description: Pod or PlacementGroup.
                      type: string
                    limitOf:
                      description: The queue whose limit it waits for.
                      nullable: true
                      type: string
                    partition:
                      description: The partition whose room it waits for.
                      nullable: true
                      type: string
                    promisedStart:
                      description: When it will start at the latest, if the work that it waits for has known ends.
                      format: date-time
                      nullable: true
                      type: string
                    uid:
                      default: ""
                      description: >-
                        The work's UID. Everybody may read Queues, so its name and its namespace are
                        left out.
                      type: string
                  required:
                  - kind
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              running:
                default: 0
                description: Lone pods and groups that hold room.
                format: int32
                type: integer
              usage:
                default: []
                description: What its pods and reserved bundles hold in each partition.
                items:
                  description: A queue's usage in one partition.
                  properties:
                    partition:
                      description: The partition's name.
                      type: string
                    resources:
                      additionalProperties:
                        maxLength: 64
                        minimum: 0.0
                        pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                        x-kubernetes-preserve-unknown-fields: true
                      description: Every resource that is in use or has a limit.
                      type: object
                  required:
                  - partition
                  - resources
                  type: object
                type: array
              waiting:
                default: 0
                description: Lone pods and groups that wait.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Queue
        type: object
        x-kubernetes-validations:
        - message: the name may have at most 63 characters, since pods carry it in a label
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementgroups.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: PlacementGroup
    plural: placementgroups
    singular: placementgroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.queue
      name: Queue
      type: string
    - jsonPath: .spec.strategy
      name: Strategy
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Reserved")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A PlacementGroup reserves bundles of resources on nodes, all or nothing.
        properties:
          spec:
            description: The bundles to reserve, and how to arrange them.
            properties:
              bundles:
                description: >-
                  The kinds of bundle. Each bundle lies on one node, and those of a kind share a
                  partition.
                items:
                  description: "One kind of bundle: room on a node, which member pods share."
                  properties:
                    count:
                      default: 1
                      description: How many bundles of this kind. It may be edited.
                      format: int32
                      maximum: 20000.0
                      minimum: 1.0
                      type: integer
                    minCount:
                      description: |-
                        How many the group cannot do without. The rest are held only while members want them, and are
                        preempted first. By default, count.
                      format: int32
                      maximum: 20000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    name:
                      description: What members put in their label `berth.dev/bundle`.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    nodeAffinity:
                      description: Rules about the node's labels, as on a pod.
                      nullable: true
                      properties:
                        preferredDuringSchedulingIgnoredDuringExecution:
                          description: Nodes are preferred by the sum of the weights of the terms that they match.
                          items:
                            description: Nodes to use if they have room.
                            properties:
                              preference:
                                description: The nodes.
                                properties:
                                  matchExpressions:
                                    description: Requirements on the node's labels.
                                    items:
                                      description: A test of one label or field.
                                      properties:
                                        key:
                                          description: The label or field.
                                          type: string
                                        operator:
                                          description: How its value is compared.
                                          enum:
                                          - In
                                          - NotIn
                                          - Exists
                                          - DoesNotExist
                                          - Gt
                                          - Lt
                                          type: string
                                        values:
                                          description: Some values for In and NotIn, one integer for Gt and Lt, otherwise none.
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                  matchFields:
                                    description: Requirements on the node's name, with the key `metadata.name`.
                                    items:
                                      description: A test of one label or field.
                                      properties:
                                        key:
                                          description: The label or field.
                                          type: string
                                        operator:
                                          description: How its value is compared.
                                          enum:
                                          - In
                                          - NotIn
                                          - Exists
                                          - DoesNotExist
                                          - Gt
                                          - Lt
                                          type: string
                                        values:
                                          description: Some values for In and NotIn, one integer for Gt and Lt, otherwise none.
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                type: object
                              weight:
                                description: How much it counts.
                                format: int32
                                maximum: 100.0
                                minimum: 1.0
                                type: integer
                            required:
                            - preference
                            - weight
                            type: object
                          type: array
                        requiredDuringSchedulingIgnoredDuringExecution:
                          description: Only nodes that match are used.
                          nullable: true
                          properties:
                            nodeSelectorTerms:
                              description: A node must match any one term.
                              items:
                                description: Requirements that must all hold. An empty term matches no node.
                                properties:
                                  matchExpressions:
                                    description: Requirements on the node's labels.
                                    items:
                                      description: A test of one label or field.
                                      properties:
                                        key:
                                          description: The label or field.
                                          type: string
                                        operator:
                                          description: How its value is compared.
                                          enum:
                                          - In
                                          - NotIn
                                          - Exists
                                          - DoesNotExist
                                          - Gt
                                          - Lt
                                          type: string
                                        values:
                                          description: Some values for In and NotIn, one integer for Gt and Lt, otherwise none.
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                  matchFields:
                                    description: Requirements on the node's name, with the key `metadata.name`.
                                    items:
                                      description: A test of one label or field.
                                      properties:
                                        key:
                                          description: The label or field.
                                          type: string
                                        operator:
                                          description: How its value is compared.
                                          enum:
                                          - In
                                          - NotIn
                                          - Exists
                                          - DoesNotExist
                                          - Gt
                                          - Lt
                                          type: string
                                        values:
                                          description: Some values for In and NotIn, one integer for Gt and Lt, otherwise none.
                                          items:
                                            type: string
                                          type: array
                                      required:
                                      - key
                                      - operator
                                      type: object
                                    type: array
                                type: object
                              minItems: 1
                              type: array
                          required:
                          - nodeSelectorTerms
                          type: object
                      type: object
                    nodeSelector:
                      additionalProperties:
                        type: string
                      description: Labels that the node must have.
                      type: object
                    resourceClaims:
                      description: >-
                        Devices for each bundle, as on a pod. They are held without pods, and members'
                        claims draw on them.
                      items:
                        description: Devices that a bundle holds.
                        properties:
                          name:
                            description: Tells the bundle's claims apart. Members need not use the same name.
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          resourceClaimTemplateName:
                            description: The ResourceClaimTemplate, in the group's namespace, that says which devices.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        - resourceClaimTemplateName
                        type: object
                      maxItems: 16
                      type: array
                    resources:
                      additionalProperties:
                        maxLength: 64
                        minimum: 0.0
                        pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                        x-kubernetes-preserve-unknown-fields: true
                      description: >-
                        The size of each. A member takes a resource that is not named here from the
                        node.
                      maxProperties: 64
                      type: object
                    tolerations:
                      description: >-
                        Taints that the node may have, as on a pod. Members need tolerations of their
                        own.
                      items:
                        description: Permission to use nodes with a matching taint, as on a pod.
                        properties:
                          effect:
                            description: The taint's effect. Empty matches every effect.
                            enum:
                            - ""
                            - NoSchedule
                            - PreferNoSchedule
                            - NoExecute
                            type: string
                          key:
                            description: The taint's key. Empty, with the operator Exists, matches every taint.
                            type: string
                          operator:
                            description: |-
                              Equal (the default) compares the taint's value; Exists takes any value. Gt and Lt take a taint
                              whose value is a greater or a lesser integer.
                            enum:
                            - Equal
                            - Exists
                            - Gt
                            - Lt
                            - null
                            nullable: true
                            type: string
                          tolerationSeconds:
                            description: >-
                              Accepted so that a pod's tolerations can be copied. As for a pod, placement
                              ignores it.
                            format: int64
                            nullable: true
                            type: integer
                          value:
                            description: The taint's value.
                            type: string
                        type: object
                      type: array
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: resources cannot be changed
                    rule: "has(dyn(self).resources) ? has(dyn(oldSelf).resources) && [dyn(self).resources] == [dyn(oldSelf).resources] : !has(dyn(oldSelf).resources)"
                  - message: resourceClaims cannot be changed
                    rule: "has(dyn(self).resourceClaims) ? has(dyn(oldSelf).resourceClaims) && [dyn(self).resourceClaims] == [dyn(oldSelf).resourceClaims] : !has(dyn(oldSelf).resourceClaims)"
                  - message: nodeSelector cannot be changed
                    rule: "has(dyn(self).nodeSelector) ? has(dyn(oldSelf).nodeSelector) && [dyn(self).nodeSelector] == [dyn(oldSelf).nodeSelector] : !has(dyn(oldSelf).nodeSelector)"
                  - message: nodeAffinity cannot be changed
                    rule: "has(dyn(self).nodeAffinity) ? has(dyn(oldSelf).nodeAffinity) && [dyn(self).nodeAffinity] == [dyn(oldSelf).nodeAffinity] : !has(dyn(oldSelf).nodeAffinity)"
                  - message: tolerations cannot be changed
                    rule: "has(dyn(self).tolerations) ? has(dyn(oldSelf).tolerations) && [dyn(self).tolerations] == [dyn(oldSelf).tolerations] : !has(dyn(oldSelf).tolerations)"
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: two bundles have the same name
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
                - message: the limit on bundles in a group is 20000
                  rule: self.map(b, b.count).sum() <= 20000
                - message: minCount is more than count
                  rule: self.all(b, !has(b.minCount) || b.minCount <= b.count)
              captureChildren:
                default: false
                description: Whether pods that a member owns are members too.
                type: boolean
              idleTimeout:
                description: |-
                  After this long without a member, such as `10m`, the group is Idle and holds nothing until one
                  comes. By default, never.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              maxRuntime:
                description: |-
                  How long each reservation lasts, such as `2h`. Then the members are evicted and the group is
                  Finished. It lets the group use room that is earmarked for later.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              overflow:
                default: Queue
                description: |-
                  What a member does that finds the group full. Queue: it is placed as a lone pod in the
                  group's queue, near the group. Wait: it waits for room in a bundle.
                enum:
                - Queue
                - Wait
                type: string
              priorityClassName:
                description: The PriorityClass that orders the group within its queue.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              queue:
                description: |-
                  The queue that is charged. By default, the namespace's label `berth.dev/queue`, else
                  `default`.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              strategy:
                default: Pack
                description: |-
                  Pack: as few nodes as it can. Spread: as many as it can, evenly. StrictPack: one node.
                  StrictSpread: one bundle a node. With topology.spreadBy, the two spreads are over its domains.
                enum:
                - Pack
                - Spread
                - StrictPack
                - StrictSpread
                type: string
              topology:
                description: How close together the bundles lie.
                nullable: true
                properties:
                  preferred:
                    description: They lie in as few domains as possible of each of these, the widest level first.
                    items:
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    maxItems: 8
                    type: array
                  required:
                    description: All bundles lie in one domain of this label.
                    maxLength: 317
                    nullable: true
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    type: string
                  segment:
                    description: Keeps each run of consecutive indexes together.
                    nullable: true
                    properties:
                      required:
                        description: Each segment lies in one domain of this label.
                        maxLength: 317
                        pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                        type: string
                      size:
                        description: How many bundles a segment has.
                        format: int32
                        maximum: 20000.0
                        minimum: 1.0
                        type: integer
                    required:
                    - required
                    - size
                    type: object
                  spreadBy:
                    description: The domains of Spread and StrictSpread. By default, each node is one.
                    maxLength: 317
                    nullable: true
                    pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    type: string
                type: object
            required:
            - bundles
            type: object
            x-kubernetes-validations:
            - message: queue cannot be changed
              rule: "has(dyn(self).queue) ? has(dyn(oldSelf).queue) && [dyn(self).queue] == [dyn(oldSelf).queue] : !has(dyn(oldSelf).queue)"
            - message: topology cannot be changed
              rule: "has(dyn(self).topology) ? has(dyn(oldSelf).topology) && [dyn(self).topology] == [dyn(oldSelf).topology] : !has(dyn(oldSelf).topology)"
            - message: strategy cannot be changed
              rule: self.strategy == oldSelf.strategy
            - message: bundles cannot be changed, except for count and minCount
              rule: self.bundles.map(b, b.name) == oldSelf.bundles.map(b, b.name)
          status:
            description: What the group holds. This is the record from which Berth restarts.
            nullable: true
            properties:
              advice:
                description: >-
                  What would start it, if it is among the first three in line or could never
                  start as it is.
                nullable: true
                properties:
                  foundAt:
                    description: >-
                      When Berth found the suggestions. While the cluster changes, it checks them
                      about once a minute.
                    format: date-time
                    type: string
                  suggestions:
                    default: []
                    description: Each would start the work by itself.
                    items:
                      description: Edits that start the work together.
                      properties:
                        edits:
                          description: The same, for programs.
                          items:
                            description: One change.
                            properties:
                              bundle:
                                description: The kind of bundle whose count or request is changed.
                                nullable: true
                                type: string
                              field:
                                description: >-
                                  limit, state, count, request, overflow, maxRuntime, priorityClassName, queue,
                                  topology, strategy or nodes.
                                type: string
                              node:
                                description: The node that new nodes are like.
                                nullable: true
                                type: string
                              partition:
                                description: The partition whose limit is changed.
                                nullable: true
                                type: string
                              queue:
                                description: The queue whose limit or state is changed.
                                nullable: true
                                type: string
                              resource:
                                description: The resource whose limit or request is changed.
                                nullable: true
                                type: string
                              to:
                                description: The new value, or the number of nodes to add.
                                type: string
                            required:
                            - field
                            - to
                            type: object
                          type: array
                        preempts:
                          description: Whether other work would be preempted.
                          type: boolean
                        text:
                          description: The suggestion in words.
                          type: string
                      required:
                      - edits
                      - preempts
                      - text
                      type: object
                    type: array
                required:
                - foundAt
                type: object
              allowedSeconds:
                description: The longest that its queue lets the present reservation last.
                format: int64
                nullable: true
                type: integer
              conditions:
                default: []
                description: Reserved. Its message says why the group or its members wait.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              crashes:
                description: For a waiting gang that keeps crashing, how often in a row it has.
                format: int32
                nullable: true
                type: integer
              failedStarts:
                description: How many reservations it has given up because its members could not start.
                format: int32
                nullable: true
                type: integer
              growing:
                description: Whether it is Repairing because a count was raised, and has lost no bundle.
                type: boolean
              hasEarmark:
                description: Whether it holds an earmark. Set together with placeInLine.
                nullable: true
                type: boolean
              lastCrash:
                description: When it last crashed. Set together with crashes.
                format: date-time
                nullable: true
                type: string
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              phase:
                default: Pending
                description: |-
                  Pending: it waits, and holds nothing. Reserved: it holds minCount of every kind. Repairing: it
                  lacks some. Idle: past its idleTimeout. Finished: past its maxRuntime.
                enum:
                - Pending
                - Reserved
                - Repairing
                - Idle
                - Finished
                type: string
              placeInLine:
                description: Its place in its queue's line, from 1, if it is among the first ten.
                format: int32
                nullable: true
                type: integer
              placements:
                description: Where the bundles lie.
                items:
                  description: The bundles of one kind on one node.
                  properties:
                    bundle:
                      description: The kind's name.
                      type: string
                    indexes:
                      description: Which bundles of the kind, as ranges such as `0-3,7`.
                      type: string
                    node:
                      description: The node's name.
                      type: string
                  required:
                  - bundle
                  - indexes
                  - node
                  type: object
                type: array
              preemption:
                description: Why it lost its last reservation, if that was preempted.
                nullable: true
                type: string
              promisedStart:
                description: When it will be reserved at the latest, if that is known.
                format: date-time
                nullable: true
                type: string
              queue:
                description: The queue that is charged.
                nullable: true
                type: string
              reclaimedFor:
                description: |-
                  The queue for whose guarantee its room was taken back from borrowers. A higher priority may
                  take that room only within the same guarantee.
                nullable: true
                type: string
              reservedAt:
                description: When the present reservation began.
                format: date-time
                nullable: true
                type: string
              retryAt:
                description: It is not reserved again before this time. Set together with stuck.
                format: date-time
                nullable: true
                type: string
              stuck:
                description: >-
                  Which member could not start and why, if it gave up its last reservation for
                  that.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: PlacementGroup
        type: object
        x-kubernetes-validations:
        - message: the name may have at most 63 characters, since pods carry it in a label
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dagjobs.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: DagJob
    plural: dagjobs
    singular: dagjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Complete")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A DagJob runs stages of pods in dependency order.
        properties:
          spec:
            description: |-
              The stages to run. suspend and maxParallelism can be changed at any time, and the templates, conditions,
              env and the fields of workers while the job is suspended or has failed.
            properties:
              deadline:
                description: >-
                  How long the job may take, such as `6h`, from its start or its last resumption
                  or retry.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              env:
                description: >-
                  Variables for every container of every task. A container's own of the same name
                  wins.
                items:
                  description: EnvVar represents an environment variable present in a Container.
                  properties:
                    name:
                      description: >-
                        Name of the environment variable. May consist of any printable ASCII characters
                        except '='.
                      type: string
                    value:
                      description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                      type: string
                    valueFrom:
                      description: >-
                        Source for the environment variable's value. Cannot be used if value is not
                        empty.
                      properties:
                        configMapKeyRef:
                          description: Selects a key of a ConfigMap.
                          properties:
                            key:
                              description: The key to select.
                              type: string
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the ConfigMap or its key must be defined
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                          properties:
                            apiVersion:
                              description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                              type: string
                            fieldPath:
                              description: Path of the field to select in the specified API version.
                              type: string
                          required:
                          - fieldPath
                          type: object
                        fileKeyRef:
                          description: >-
                            FileKeyRef selects a key of the env file. Requires the EnvFiles feature gate to
                            be enabled.
                          properties:
                            key:
                              description: >-
                                The key within the env file. An invalid key will prevent the pod from starting.
                                The keys defined within a source may consist of any printable ASCII characters
                                except '='. During Alpha stage of the EnvFiles feature gate, the key size is
                                limited to 128 characters.
                              type: string
                            optional:
                              description: |-
                                Specify whether the file or its key must be defined. If the file or key does not exist, then the env var is not published. If optional is set to true and the specified key does not exist, the environment variable will not be set in the Pod's containers.

                                If optional is set to false and the specified key does not exist, an error will be returned during Pod creation.
                              type: boolean
                            path:
                              description: >-
                                The path within the volume from which to select the file. Must be relative and
                                may not contain the '..' path or start with '..'.
                              type: string
                            volumeName:
                              description: The name of the volume mount containing the env file.
                              type: string
                          required:
                          - key
                          - path
                          - volumeName
                          type: object
                        resourceFieldRef:
                          description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                          properties:
                            containerName:
                              description: "Container name: required for volumes, optional for env vars"
                              type: string
                            divisor:
                              description: Specifies the output format of the exposed resources, defaults to "1"
                              nullable: true
                              x-kubernetes-int-or-string: true
                            resource:
                              description: "Required: resource to select"
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          description: Selects a key of a secret in the pod's namespace
                          properties:
                            key:
                              description: The key of the secret to select from.  Must be a valid secret key.
                              type: string
                            name:
                              description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                              type: string
                            optional:
                              description: Specify whether the Secret or its key must be defined
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 1000
                type: array
              failFast:
                default: false
                description: Whether the first task that fails for good ends the whole job.
                type: boolean
              maxParallelism:
                description: >-
                  The most tasks that may have a pod or a worker at once. A larger gang runs by
                  itself.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              priorityClassName:
                description: The PriorityClass of tasks whose template names none.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              queue:
                description: >-
                  The queue of its tasks. By default, the namespace's label `berth.dev/queue`,
                  else `default`.
                maxLength: 63
                nullable: true
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                type: string
              stages:
                description: The stages, in any order.
                items:
                  description: Equal tasks, each run as a pod or by a worker.
                  properties:
                    checkpoint:
                      description: Where the tasks keep their progress.
                      nullable: true
                      properties:
                        claimName:
                          description: The PersistentVolumeClaim that has it.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                        interval:
                          description: >-
                            How often the tasks write one, such as `5m`. Preemption counts no more than
                            this as lost.
                          maxLength: 64
                          nullable: true
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                          type: string
                        subPath:
                          description: |-
                            Its path on the claim. By default, the job's UID and the stage's name. Set it to resume from
                            an earlier job.
                          maxLength: 1024
                          minLength: 1
                          nullable: true
                          type: string
                      required:
                      - claimName
                      type: object
                    command:
                      description: Replaces the command and the args of the template's first container.
                      items:
                        type: string
                      type: array
                    expectedRuntime:
                      description: >-
                        How long a task usually runs, such as `5m`. It orders the stages until tasks
                        have been measured.
                      maxLength: 64
                      nullable: true
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                      type: string
                    finally:
                      description: Whether it runs after all other stages, whatever became of them.
                      type: boolean
                    gang:
                      description: With this, the tasks start, fail and restart together.
                      nullable: true
                      properties:
                        size:
                          description: The tasks form separate gangs of so many. By default they are all one gang.
                          format: int32
                          maximum: 20000.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        strategy:
                          default: Pack
                          description: Pack, Spread, StrictPack or StrictSpread.
                          enum:
                          - Pack
                          - Spread
                          - StrictPack
                          - StrictSpread
                          type: string
                        topology:
                          description: How close together the tasks run.
                          nullable: true
                          properties:
                            preferred:
                              description: They lie in as few domains as possible of each of these, the widest level first.
                              items:
                                maxLength: 317
                                pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                type: string
                              maxItems: 8
                              type: array
                            required:
                              description: All bundles lie in one domain of this label.
                              maxLength: 317
                              nullable: true
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                            segment:
                              description: Keeps each run of consecutive indexes together.
                              nullable: true
                              properties:
                                required:
                                  description: Each segment lies in one domain of this label.
                                  maxLength: 317
                                  pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                  type: string
                                size:
                                  description: How many bundles a segment has.
                                  format: int32
                                  maximum: 20000.0
                                  minimum: 1.0
                                  type: integer
                              required:
                              - required
                              - size
                              type: object
                            spreadBy:
                              description: The domains of Spread and StrictSpread. By default, each node is one.
                              maxLength: 317
                              nullable: true
                              pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                              type: string
                          type: object
                      type: object
                    image:
                      description: Replaces the image of the template's first container.
                      nullable: true
                      type: string
                    items:
                      description: "One task for each element, which it finds in `BERTH_ITEM`: a string as it is, anything else as JSON."
                      items:
                        nullable: true
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 20000
                      type: array
                    localityWait:
                      description: |-
                        How long a task waits for the node with its input, and then again for that node's rack. By
                        default `3s`. `Forever` waits for the node.
                      maxLength: 64
                      nullable: true
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$|^Forever$
                      type: string
                    maxRuntime:
                      description: How long one attempt may run once its inputs are complete, such as `20m`.
                      maxLength: 64
                      nullable: true
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                      type: string
                    name:
                      description: Unique within the job.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      description: The stages that it waits for.
                      items:
                        description: A dependency on another stage.
                        properties:
                          after:
                            description: |-
                              How the other stage, or with OneToOne its task, must have ended. By default Success, but End in a
                              stage with `finally`.
                            enum:
                            - Success
                            - Failure
                            - End
                            - null
                            nullable: true
                            type: string
                          edge:
                            default: All
                            description: "All: each task waits for every task there. OneToOne: for the task with its own index."
                            enum:
                            - All
                            - OneToOne
                            type: string
                          stage:
                            description: The other stage's name.
                            maxLength: 63
                            type: string
                          startAfterPercent:
                            description: "With All: a task may start once this share of the other stage has succeeded. By default, 100."
                            format: int32
                            maximum: 100.0
                            minimum: 0.0
                            nullable: true
                            type: integer
                        required:
                        - stage
                        type: object
                      maxItems: 1000
                      type: array
                    noRetryExitCodes:
                      description: A task that exits with one of these codes fails at once, whatever its retries.
                      items:
                        format: int32
                        maximum: 255.0
                        minimum: 1.0
                        type: integer
                      maxItems: 255
                      type: array
                    output:
                      description: What each task leaves on its node. Consumers are placed by it.
                      nullable: true
                      properties:
                        nodeLocal:
                          default: false
                          description: >-
                            Whether it is lost with its node. It is then made again, if a consumer still
                            needs it.
                          type: boolean
                        size:
                          description: >-
                            How much, such as `10Gi`. A result that is a JSON object with an integer
                            `bytes` overrides it.
                          maxLength: 64
                          minimum: 0.0
                          pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    placement:
                      default: Local
                      description: "Local: where most of a task's input is. Pack: on the fullest nodes. Spread: on as many as it can."
                      enum:
                      - Local
                      - Pack
                      - Spread
                      type: string
                    resources:
                      description: Replaces the resources of the template's first container.
                      nullable: true
                      properties:
                        limits:
                          additionalProperties:
                            maxLength: 64
                            minimum: 0.0
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                            x-kubernetes-preserve-unknown-fields: true
                          description: As in a pod.
                          type: object
                        requests:
                          additionalProperties:
                            maxLength: 64
                            minimum: 0.0
                            pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                            x-kubernetes-preserve-unknown-fields: true
                          description: As in a pod.
                          type: object
                      type: object
                    retries:
                      default: 3
                      description: >-
                        How often a failed task runs again. A task that is evicted or loses its node
                        uses no retry.
                      format: int32
                      maximum: 1000.0
                      minimum: 0.0
                      type: integer
                    retriesResetAfter:
                      description: >-
                        An attempt that runs this long, such as `1h`, clears the count of failures. By
                        default, none does.
                      maxLength: 64
                      nullable: true
                      pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                      type: string
                    tasks:
                      default: 1
                      description: >-
                        How many tasks. Leave it out with items, tasksFrom or a OneToOne edge, which
                        give the number.
                      format: int32
                      maximum: 20000.0
                      minimum: 1.0
                      type: integer
                    tasksFrom:
                      description: The same for the elements of the JSON arrays that are another stage's results.
                      nullable: true
                      properties:
                        stage:
                          description: The stage whose results list them. This stage needs it.
                          maxLength: 63
                          type: string
                      required:
                      - stage
                      type: object
                    template:
                      description: >-
                        A pod template, by default the job's. Berth sets its schedulerName, and its
                        restartPolicy to Never.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    toleratedFailures:
                      description: |-
                        How many tasks may fail for good while the stage still succeeds, such as `2` or `10%`. In a stage
                        of gangs it counts gangs.
                      nullable: true
                      x-kubernetes-int-or-string: true
                    when:
                      description: A CEL expression over `results` and `env`. If it is false, the stage is skipped.
                      maxLength: 2048
                      nullable: true
                      type: string
                    workers:
                      description: With this, a few pods run the tasks one after another. It suits short tasks.
                      nullable: true
                      properties:
                        idleTimeout:
                          description: How long a worker waits for another task before it ends. By default `10s`.
                          maxLength: 64
                          nullable: true
                          pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                          type: string
                        max:
                          description: >-
                            The most pods that run the stage's tasks at once. Stages with the same pod
                            share them.
                          format: int32
                          maximum: 1000.0
                          minimum: 1.0
                          type: integer
                      required:
                      - max
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 1000
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: the limit on tasks in a job is 200000
                  rule: self.map(s, s.tasks).sum() <= 200000
              suspend:
                default: false
                description: While it is true, the job's pods are stopped and no new ones are made.
                type: boolean
              template:
                description: The pod template of every stage that has none.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              ttlAfterFinished:
                description: How long after its end the job is deleted, such as `24h`. By default, never.
                maxLength: 64
                nullable: true
                pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                type: string
              workspace:
                description: The volume on which tasks pass files to their consumers.
                nullable: true
                properties:
                  claimName:
                    description: >-
                      A PersistentVolumeClaim in the job's namespace. The files stay on it after the
                      job is deleted.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  volumeClaimTemplate:
                    description: >-
                      The metadata and the spec of a claim that Berth creates. It is deleted with the
                      job.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
            required:
            - stages
            type: object
          status:
            description: The job's progress. This is the record from which Berth restarts.
            nullable: true
            properties:
              conditions:
                default: []
                description: >-
                  Complete and Failed. Until the end, Complete's message says what the job waits
                  for.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deadlineExceeded:
                description: Whether the deadline has ended every stage but those with `finally`.
                type: boolean
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              phase:
                default: Pending
                description: Pending until a task is placed. Succeeded or Failed once nothing is left to run.
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Suspended
                type: string
              retry:
                description: The last value of the annotation `berth.dev/retry` that Berth has acted on.
                type: string
              stages:
                default: []
                description: Each stage, in the order of the spec.
                items:
                  description: One stage's progress.
                  properties:
                    attempts:
                      description: >-
                        The latest attempts of the tasks that may run again, or that have left files in
                        the workspace.
                      items:
                        description: Tasks that are at the same attempt.
                        properties:
                          attempt:
                            description: The attempt's number, from 0.
                            format: int32
                            type: integer
                          failures:
                            description: How many of their attempts have failed.
                            format: int32
                            type: integer
                          indexes:
                            description: The tasks, as ranges.
                            type: string
                          reruns:
                            description: How often they have run again because their node-local output was lost.
                            format: int32
                            type: integer
                        required:
                        - attempt
                        - failures
                        - indexes
                        type: object
                      type: array
                    failed:
                      default: 0
                      description: Tasks that failed with no retry left.
                      format: int32
                      type: integer
                    failedIndexes:
                      description: The tasks that failed, as ranges.
                      type: string
                    firstAttempt:
                      description: >-
                        The attempt at which its tasks begin. It rises when a retry starts the stage
                        over.
                      format: int32
                      type: integer
                    lastAttempt:
                      description: The highest attempt that any of its tasks has reached.
                      format: int32
                      type: integer
                    lastFailure:
                      description: >-
                        Why an attempt last failed, and on which node, or why the whole stage has
                        failed.
                      type: string
                    meanRuntime:
                      description: How long the tasks that succeeded ran, on average.
                      nullable: true
                      type: string
                    name:
                      description: The stage's name.
                      type: string
                    phase:
                      default: Pending
                      description: "Once it has ended: Succeeded, Failed or Skipped."
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Failed
                      - Skipped
                      type: string
                    running:
                      default: 0
                      description: Tasks whose pod is on a node, or that a worker runs.
                      format: int32
                      type: integer
                    skipped:
                      default: 0
                      description: >-
                        Tasks that will not run, because of a condition, a task that they need, or the
                        job's early end.
                      format: int32
                      type: integer
                    skippedByCondition:
                      description: Whether it was skipped because its `when` was false.
                      type: boolean
                    succeeded:
                      default: 0
                      description: Tasks that succeeded.
                      format: int32
                      type: integer
                    succeededIndexes:
                      description: The tasks that succeeded, as ranges such as `0-3,7`.
                      type: string
                    tasks:
                      description: >-
                        How many tasks it has, where that is not the spec's `tasks`. Absent until it is
                        known.
                      format: int32
                      nullable: true
                      type: integer
                    time:
                      description: For a stage that is one gang, where its time has gone.
                      nullable: true
                      properties:
                        lostSeconds:
                          default: 0
                          description: >-
                            The part of runningSeconds that came after the last checkpoint of an attempt
                            that did not succeed.
                          format: int64
                          type: integer
                        runningSeconds:
                          default: 0
                          description: How long it had all its members on nodes.
                          format: int64
                          type: integer
                        runningSince:
                          description: When the present attempt began to run.
                          format: date-time
                          nullable: true
                          type: string
                        waitingSeconds:
                          default: 0
                          description: How long it was ready, and did not have all its members on nodes.
                          format: int64
                          type: integer
                        waitingSince:
                          description: When the present wait began.
                          format: date-time
                          nullable: true
                          type: string
                      type: object
                    tolerated:
                      description: The same, if toleratedFailures covers them all.
                      format: int32
                      type: integer
                  required:
                  - name
                  type: object
                type: array
              startTime:
                description: From when the deadline counts.
                format: date-time
                nullable: true
                type: string
              workers:
                description: The workers that may take tasks. A new leader waits to hear from each.
                items:
                  description: One worker, and the task that it runs.
                  properties:
                    number:
                      description: The end of its pod's name, and its label `berth.dev/worker`.
                      format: int32
                      type: integer
                    since:
                      description: When that attempt began.
                      format: date-time
                      nullable: true
                      type: string
                    task:
                      description: >-
                        The stage, index and attempt of its task, such as `map/3#0`. Absent while it
                        has none.
                      nullable: true
                      type: string
                  required:
                  - number
                  type: object
                type: array
            type: object
        required:
        - spec
        title: DagJob
        type: object
        x-kubernetes-validations:
        - message: the name may have at most 63 characters, since pods carry it in a label
          rule: size(self.metadata.name) <= 63
        - message: queue cannot be changed
          rule: "has(dyn(self.spec).queue) ? has(dyn(oldSelf.spec).queue) && [dyn(self.spec).queue] == [dyn(oldSelf.spec).queue] : !has(dyn(oldSelf.spec).queue)"
        - message: priorityClassName cannot be changed
          rule: "has(dyn(self.spec).priorityClassName) ? has(dyn(oldSelf.spec).priorityClassName) && [dyn(self.spec).priorityClassName] == [dyn(oldSelf.spec).priorityClassName] : !has(dyn(oldSelf.spec).priorityClassName)"
        - message: deadline cannot be changed
          rule: "has(dyn(self.spec).deadline) ? has(dyn(oldSelf.spec).deadline) && [dyn(self.spec).deadline] == [dyn(oldSelf.spec).deadline] : !has(dyn(oldSelf.spec).deadline)"
        - message: failFast cannot be changed
          rule: "has(dyn(self.spec).failFast) ? has(dyn(oldSelf.spec).failFast) && [dyn(self.spec).failFast] == [dyn(oldSelf.spec).failFast] : !has(dyn(oldSelf.spec).failFast)"
        - message: ttlAfterFinished cannot be changed
          rule: "has(dyn(self.spec).ttlAfterFinished) ? has(dyn(oldSelf.spec).ttlAfterFinished) && [dyn(self.spec).ttlAfterFinished] == [dyn(oldSelf.spec).ttlAfterFinished] : !has(dyn(oldSelf.spec).ttlAfterFinished)"
        - message: workspace cannot be changed
          rule: "has(dyn(self.spec).workspace) ? has(dyn(oldSelf.spec).workspace) && [dyn(self.spec).workspace] == [dyn(oldSelf.spec).workspace] : !has(dyn(oldSelf.spec).workspace)"
        - message: >-
            stages cannot be changed, except for their template, command, image, resources,
            when and the fields of workers
          rule: "[self.spec.stages.map(s, [dyn(s).?checkpoint, dyn(s).?expectedRuntime, dyn(s).?finally, dyn(s).?gang, dyn(s).?items, dyn(s).?localityWait, dyn(s).?maxRuntime, dyn(s).?name, dyn(s).?needs, dyn(s).?noRetryExitCodes, dyn(s).?output, dyn(s).?placement, dyn(s).?retries, dyn(s).?retriesResetAfter, dyn(s).?tasks, dyn(s).?tasksFrom, dyn(s).?toleratedFailures, optional.of(dyn(has(s.workers)))])] == [oldSelf.spec.stages.map(s, [dyn(s).?checkpoint, dyn(s).?expectedRuntime, dyn(s).?finally, dyn(s).?gang, dyn(s).?items, dyn(s).?localityWait, dyn(s).?maxRuntime, dyn(s).?name, dyn(s).?needs, dyn(s).?noRetryExitCodes, dyn(s).?output, dyn(s).?placement, dyn(s).?retries, dyn(s).?retriesResetAfter, dyn(s).?tasks, dyn(s).?tasksFrom, dyn(s).?toleratedFailures, optional.of(dyn(has(s.workers)))])]"
        - message: stages cannot be changed, unless the job is suspended or has failed
          rule: "oldSelf.spec.suspend || oldSelf.?status.?phase.orValue('') == 'Failed' || (has(dyn(self.spec).stages) ? has(dyn(oldSelf.spec).stages) && [dyn(self.spec).stages] == [dyn(oldSelf.spec).stages] : !has(dyn(oldSelf.spec).stages))"
        - message: template cannot be changed, unless the job is suspended or has failed
          rule: "oldSelf.spec.suspend || oldSelf.?status.?phase.orValue('') == 'Failed' || (has(dyn(self.spec).template) ? has(dyn(oldSelf.spec).template) && [dyn(self.spec).template] == [dyn(oldSelf.spec).template] : !has(dyn(oldSelf.spec).template))"
        - message: env cannot be changed, unless the job is suspended or has failed
          rule: "oldSelf.spec.suspend || oldSelf.?status.?phase.orValue('') == 'Failed' || (has(dyn(self.spec).env) ? has(dyn(oldSelf.spec).env) && [dyn(self.spec).env] == [dyn(oldSelf.spec).env] : !has(dyn(oldSelf.spec).env))"
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: crondagjobs.berth.dev
spec:
  group: berth.dev
  names:
    categories:
    - berth
    kind: CronDagJob
    plural: crondagjobs
    singular: crondagjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .status.lastScheduleTime
      name: Last
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A CronDagJob creates a DagJob on a schedule.
        properties:
          spec:
            description: >-
              When to create a DagJob, and which. Every field can be changed, and applies
              from the next run on.
            properties:
              concurrencyPolicy:
                default: Allow
                description: "If an earlier run has not ended: Allow starts the next, Forbid waits, and Replace deletes the earlier."
                enum:
                - Allow
                - Forbid
                - Replace
                type: string
              failedJobsHistoryLimit:
                default: 1
                description: How many of the runs that failed are kept.
                format: int32
                minimum: 0.0
                type: integer
              jobTemplate:
                description: The DagJob of each run.
                properties:
                  metadata:
                    description: Its labels and annotations.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Copied to each run.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Copied to each run.
                        type: object
                    type: object
                  spec:
                    description: As in a DagJob.
                    properties:
                      deadline:
                        description: >-
                          How long the job may take, such as `6h`, from its start or its last resumption
                          or retry.
                        maxLength: 64
                        nullable: true
                        pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                        type: string
                      env:
                        description: >-
                          Variables for every container of every task. A container's own of the same name
                          wins.
                        items:
                          description: EnvVar represents an environment variable present in a Container.
                          properties:
                            name:
                              description: >-
                                Name of the environment variable. May consist of any printable ASCII characters
                                except '='.
                              type: string
                            value:
                              description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                              type: string
                            valueFrom:
                              description: >-
                                Source for the environment variable's value. Cannot be used if value is not
                                empty.
                              properties:
                                configMapKeyRef:
                                  description: Selects a key of a ConfigMap.
                                  properties:
                                    key:
                                      description: The key to select.
                                      type: string
                                    name:
                                      description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                      type: string
                                    optional:
                                      description: Specify whether the ConfigMap or its key must be defined
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                                fieldRef:
                                  description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                                  properties:
                                    apiVersion:
                                      description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                      type: string
                                    fieldPath:
                                      description: Path of the field to select in the specified API version.
                                      type: string
                                  required:
                                  - fieldPath
                                  type: object
                                fileKeyRef:
                                  description: >-
                                    FileKeyRef selects a key of the env file. Requires the EnvFiles feature gate to
                                    be enabled.
                                  properties:
                                    key:
                                      description: >-
                                        The key within the env file. An invalid key will prevent the pod from starting.
                                        The keys defined within a source may consist of any printable ASCII characters
                                        except '='. During Alpha stage of the EnvFiles feature gate, the key size is
                                        limited to 128 characters.
                                      type: string
                                    optional:
                                      description: |-
                                        Specify whether the file or its key must be defined. If the file or key does not exist, then the env var is not published. If optional is set to true and the specified key does not exist, the environment variable will not be set in the Pod's containers.

                                        If optional is set to false and the specified key does not exist, an error will be returned during Pod creation.
                                      type: boolean
                                    path:
                                      description: >-
                                        The path within the volume from which to select the file. Must be relative and
                                        may not contain the '..' path or start with '..'.
                                      type: string
                                    volumeName:
                                      description: The name of the volume mount containing the env file.
                                      type: string
                                  required:
                                  - key
                                  - path
                                  - volumeName
                                  type: object
                                resourceFieldRef:
                                  description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                                  properties:
                                    containerName:
                                      description: "Container name: required for volumes, optional for env vars"
                                      type: string
                                    divisor:
                                      description: Specifies the output format of the exposed resources, defaults to "1"
                                      nullable: true
                                      x-kubernetes-int-or-string: true
                                    resource:
                                      description: "Required: resource to select"
                                      type: string
                                  required:
                                  - resource
                                  type: object
                                secretKeyRef:
                                  description: Selects a key of a secret in the pod's namespace
                                  properties:
                                    key:
                                      description: The key of the secret to select from.  Must be a valid secret key.
                                      type: string
                                    name:
                                      description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                      type: string
                                    optional:
                                      description: Specify whether the Secret or its key must be defined
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        maxItems: 1000
                        type: array
                      failFast:
                        default: false
                        description: Whether the first task that fails for good ends the whole job.
                        type: boolean
                      maxParallelism:
                        description: >-
                          The most tasks that may have a pod or a worker at once. A larger gang runs by
                          itself.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      priorityClassName:
                        description: The PriorityClass of tasks whose template names none.
                        maxLength: 253
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      queue:
                        description: >-
                          The queue of its tasks. By default, the namespace's label `berth.dev/queue`,
                          else `default`.
                        maxLength: 63
                        nullable: true
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      stages:
                        description: The stages, in any order.
                        items:
                          description: Equal tasks, each run as a pod or by a worker.
                          properties:
                            checkpoint:
                              description: Where the tasks keep their progress.
                              nullable: true
                              properties:
                                claimName:
                                  description: The PersistentVolumeClaim that has it.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                interval:
                                  description: >-
                                    How often the tasks write one, such as `5m`. Preemption counts no more than
                                    this as lost.
                                  maxLength: 64
                                  nullable: true
                                  pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                                  type: string
                                subPath:
                                  description: |-
                                    Its path on the claim. By default, the job's UID and the stage's name. Set it to resume from
                                    an earlier job.
                                  maxLength: 1024
                                  minLength: 1
                                  nullable: true
                                  type: string
                              required:
                              - claimName
                              type: object
                            command:
                              description: Replaces the command and the args of the template's first container.
                              items:
                                type: string
                              type: array
                            expectedRuntime:
                              description: >-
                                How long a task usually runs, such as `5m`. It orders the stages until tasks
                                have been measured.
                              maxLength: 64
                              nullable: true
                              pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                              type: string
                            finally:
                              description: Whether it runs after all other stages, whatever became of them.
                              type: boolean
                            gang:
                              description: With this, the tasks start, fail and restart together.
                              nullable: true
                              properties:
                                size:
                                  description: The tasks form separate gangs of so many. By default they are all one gang.
                                  format: int32
                                  maximum: 20000.0
                                  minimum: 1.0
                                  nullable: true
                                  type: integer
                                strategy:
                                  default: Pack
                                  description: Pack, Spread, StrictPack or StrictSpread.
                                  enum:
                                  - Pack
                                  - Spread
                                  - StrictPack
                                  - StrictSpread
                                  type: string
                                topology:
                                  description: How close together the tasks run.
                                  nullable: true
                                  properties:
                                    preferred:
                                      description: They lie in as few domains as possible of each of these, the widest level first.
                                      items:
                                        maxLength: 317
                                        pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                        type: string
                                      maxItems: 8
                                      type: array
                                    required:
                                      description: All bundles lie in one domain of this label.
                                      maxLength: 317
                                      nullable: true
                                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                      type: string
                                    segment:
                                      description: Keeps each run of consecutive indexes together.
                                      nullable: true
                                      properties:
                                        required:
                                          description: Each segment lies in one domain of this label.
                                          maxLength: 317
                                          pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                          type: string
                                        size:
                                          description: How many bundles a segment has.
                                          format: int32
                                          maximum: 20000.0
                                          minimum: 1.0
                                          type: integer
                                      required:
                                      - required
                                      - size
                                      type: object
                                    spreadBy:
                                      description: The domains of Spread and StrictSpread. By default, each node is one.
                                      maxLength: 317
                                      nullable: true
                                      pattern: ^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                                      type: string
                                  type: object
                              type: object
                            image:
                              description: Replaces the image of the template's first container.
                              nullable: true
                              type: string
                            items:
                              description: "One task for each element, which it finds in `BERTH_ITEM`: a string as it is, anything else as JSON."
                              items:
                                nullable: true
                                x-kubernetes-preserve-unknown-fields: true
                              maxItems: 20000
                              type: array
                            localityWait:
                              description: |-
                                How long a task waits for the node with its input, and then again for that node's rack. By
                                default `3s`. `Forever` waits for the node.
                              maxLength: 64
                              nullable: true
                              pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$|^Forever$
                              type: string
                            maxRuntime:
                              description: How long one attempt may run once its inputs are complete, such as `20m`.
                              maxLength: 64
                              nullable: true
                              pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                              type: string
                            name:
                              description: Unique within the job.
                              maxLength: 63
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            needs:
                              description: The stages that it waits for.
                              items:
                                description: A dependency on another stage.
                                properties:
                                  after:
                                    description: |-
                                      How the other stage, or with OneToOne its task, must have ended. By default Success, but End in a
                                      stage with `finally`.
                                    enum:
                                    - Success
                                    - Failure
                                    - End
                                    - null
                                    nullable: true
                                    type: string
                                  edge:
                                    default: All
                                    description: "All: each task waits for every task there. OneToOne: for the task with its own index."
                                    enum:
                                    - All
                                    - OneToOne
                                    type: string
                                  stage:
                                    description: The other stage's name.
                                    maxLength: 63
                                    type: string
                                  startAfterPercent:
                                    description: "With All: a task may start once this share of the other stage has succeeded. By default, 100."
                                    format: int32
                                    maximum: 100.0
                                    minimum: 0.0
                                    nullable: true
                                    type: integer
                                required:
                                - stage
                                type: object
                              maxItems: 1000
                              type: array
                            noRetryExitCodes:
                              description: A task that exits with one of these codes fails at once, whatever its retries.
                              items:
                                format: int32
                                maximum: 255.0
                                minimum: 1.0
                                type: integer
                              maxItems: 255
                              type: array
                            output:
                              description: What each task leaves on its node. Consumers are placed by it.
                              nullable: true
                              properties:
                                nodeLocal:
                                  default: false
                                  description: >-
                                    Whether it is lost with its node. It is then made again, if a consumer still
                                    needs it.
                                  type: boolean
                                size:
                                  description: >-
                                    How much, such as `10Gi`. A result that is a JSON object with an integer
                                    `bytes` overrides it.
                                  maxLength: 64
                                  minimum: 0.0
                                  pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                                  x-kubernetes-preserve-unknown-fields: true
                              type: object
                            placement:
                              default: Local
                              description: "Local: where most of a task's input is. Pack: on the fullest nodes. Spread: on as many as it can."
                              enum:
                              - Local
                              - Pack
                              - Spread
                              type: string
                            resources:
                              description: Replaces the resources of the template's first container.
                              nullable: true
                              properties:
                                limits:
                                  additionalProperties:
                                    maxLength: 64
                                    minimum: 0.0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: As in a pod.
                                  type: object
                                requests:
                                  additionalProperties:
                                    maxLength: 64
                                    minimum: 0.0
                                    pattern: ^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  description: As in a pod.
                                  type: object
                              type: object
                            retries:
                              default: 3
                              description: >-
                                How often a failed task runs again. A task that is evicted or loses its node
                                uses no retry.
                              format: int32
                              maximum: 1000.0
                              minimum: 0.0
                              type: integer
                            retriesResetAfter:
                              description: >-
                                An attempt that runs this long, such as `1h`, clears the count of failures. By
                                default, none does.
                              maxLength: 64
                              nullable: true
                              pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                              type: string
                            tasks:
                              default: 1
                              description: >-
                                How many tasks. Leave it out with items, tasksFrom or a OneToOne edge, which
                                give the number.
                              format: int32
                              maximum: 20000.0
                              minimum: 1.0
                              type: integer
                            tasksFrom:
                              description: The same for the elements of the JSON arrays that are another stage's results.
                              nullable: true
                              properties:
                                stage:
                                  description: The stage whose results list them. This stage needs it.
                                  maxLength: 63
                                  type: string
                              required:
                              - stage
                              type: object
                            template:
                              description: >-
                                A pod template, by default the job's. Berth sets its schedulerName, and its
                                restartPolicy to Never.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            toleratedFailures:
                              description: |-
                                How many tasks may fail for good while the stage still succeeds, such as `2` or `10%`. In a stage
                                of gangs it counts gangs.
                              nullable: true
                              x-kubernetes-int-or-string: true
                            when:
                              description: A CEL expression over `results` and `env`. If it is false, the stage is skipped.
                              maxLength: 2048
                              nullable: true
                              type: string
                            workers:
                              description: With this, a few pods run the tasks one after another. It suits short tasks.
                              nullable: true
                              properties:
                                idleTimeout:
                                  description: How long a worker waits for another task before it ends. By default `10s`.
                                  maxLength: 64
                                  nullable: true
                                  pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                                  type: string
                                max:
                                  description: >-
                                    The most pods that run the stage's tasks at once. Stages with the same pod
                                    share them.
                                  format: int32
                                  maximum: 1000.0
                                  minimum: 1.0
                                  type: integer
                              required:
                              - max
                              type: object
                          required:
                          - name
                          type: object
                        maxItems: 1000
                        minItems: 1
                        type: array
                        x-kubernetes-validations:
                        - message: the limit on tasks in a job is 200000
                          rule: self.map(s, s.tasks).sum() <= 200000
                      suspend:
                        default: false
                        description: While it is true, the job's pods are stopped and no new ones are made.
                        type: boolean
                      template:
                        description: The pod template of every stage that has none.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      ttlAfterFinished:
                        description: How long after its end the job is deleted, such as `24h`. By default, never.
                        maxLength: 64
                        nullable: true
                        pattern: ^(0|([0-9]+(\.[0-9]+)?(ms|s|m|h|d))+)$
                        type: string
                      workspace:
                        description: The volume on which tasks pass files to their consumers.
                        nullable: true
                        properties:
                          claimName:
                            description: >-
                              A PersistentVolumeClaim in the job's namespace. The files stay on it after the
                              job is deleted.
                            maxLength: 253
                            nullable: true
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          volumeClaimTemplate:
                            description: >-
                              The metadata and the spec of a claim that Berth creates. It is deleted with the
                              job.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                    required:
                    - stages
                    type: object
                required:
                - spec
                type: object
              schedule:
                description: In cron's five fields, such as `30 2 * * *`, or a name such as `@daily`.
                maxLength: 256
                minLength: 1
                type: string
              startingDeadlineSeconds:
                description: >-
                  A run that could not start this long after its time is missed. By default, it
                  may start until the next is due.
                format: int64
                minimum: 0.0
                nullable: true
                type: integer
              successfulJobsHistoryLimit:
                default: 3
                description: How many of the runs that succeeded are kept.
                format: int32
                minimum: 0.0
                type: integer
              suspend:
                default: false
                description: While it is true, no run starts. Those that have started go on.
                type: boolean
              timeZone:
                description: >-
                  The IANA name of the schedule's time zone, such as `Europe/Paris`. By default,
                  UTC.
                maxLength: 64
                minLength: 1
                nullable: true
                type: string
            required:
            - jobTemplate
            - schedule
            type: object
          status:
            description: >-
              What has become of the scheduled times so far. This is the record from which
              Berth restarts.
            nullable: true
            properties:
              active:
                description: The names of the runs that have not ended.
                items:
                  type: string
                type: array
              conditions:
                default: []
                description: >-
                  Ready, whose message says when the next run is due, or what keeps it from
                  starting.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              lastMissedTime:
                description: The latest of those times.
                format: date-time
                nullable: true
                type: string
              lastScheduleTime:
                description: The scheduled time of the latest run that was created.
                format: date-time
                nullable: true
                type: string
              lastSuccessfulTime:
                description: When a run last succeeded.
                format: date-time
                nullable: true
                type: string
              missedRuns:
                default: 0
                description: How many scheduled times have passed without a run. One gap adds at most 1,000.
                format: int64
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: CronDagJob
        type: object
        x-kubernetes-validations:
        - message: the name may have at most 52 characters, since each run adds its time to it
          rule: size(self.metadata.name) <= 52
    served: true
    storage: true
    subresources:
      status: {}
