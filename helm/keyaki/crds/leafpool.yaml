apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: leafpools.keyaki.dev
spec:
  group: keyaki.dev
  scope: Namespaced
  names:
    kind: LeafPool
    plural: leafpools
    singular: leafpool
    shortNames: [lp]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
        scale:
          specReplicasPath: .spec.replicas
          statusReplicasPath: .status.replicas
          labelSelectorPath: .status.selector
      additionalPrinterColumns:
        - {name: Desired, type: integer, jsonPath: .spec.replicas}
        - {name: Leaves, type: integer, jsonPath: .status.readyReplicas}
        - {name: Mixers, type: integer, jsonPath: .status.readyMixers}
        - {name: Slots, type: integer, jsonPath: .status.slots}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Min, type: integer, priority: 1, jsonPath: .spec.autoscaling.minReplicas}
        - {name: Max, type: integer, priority: 1, jsonPath: .spec.autoscaling.maxReplicas}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The leaves of one Keyaki release, and the mixers above them.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [template, leaf, mixer]
              properties:
                replicas:
                  description: The number of leaves. kubectl scale and the autoscaler set it.
                  type: integer
                  minimum: 0
                  maximum: 10000
                defaultReplicas:
                  description: >-
                    Copied to replicas when that is unset, and whenever this value changes.
                    Helm owns this field and never replicas, so an upgrade keeps the scale.
                  type: integer
                  minimum: 0
                  maximum: 10000
                  default: 2
                fanIn:
                  description: The most children that a mixer has. It must equal the root's.
                  type: integer
                  minimum: 2
                  default: 8
                autoscaling:
                  description: When present, replicas follows the root's queued and running work.
                  type: object
                  required: [maxReplicas]
                  x-kubernetes-validations:
                    - rule: self.minReplicas <= self.maxReplicas
                      message: minReplicas must not exceed maxReplicas
                  properties:
                    minReplicas:
                      description: The fewest leaves. At 0, a query waits while the pool wakes.
                      type: integer
                      minimum: 0
                      default: 0
                    maxReplicas:
                      description: The most leaves.
                      type: integer
                      minimum: 1
                      maximum: 10000
                    idleSeconds:
                      description: How long a leaf must be unneeded before it is removed.
                      type: integer
                      minimum: 1
                      default: 300
                leaf: &member
                  type: object
                  required: [resources]
                  properties:
                    resources:
                      description: >-
                        The pod's resources. Its memory budget is the memory limit. It has a slot
                        for each CPU of the limit, or without one of the request, rounded up.
                      type: object
                      required: [limits]
                      properties:
                        requests:
                          type: object
                          additionalProperties: &quantity
                            x-kubernetes-int-or-string: true
                            anyOf: [{type: integer}, {type: string}]
                            pattern: '^[0-9]+(\.[0-9]+)?(m|[kMGT]|[KMGT]i)?$'
                        limits:
                          type: object
                          additionalProperties: *quantity
                          x-kubernetes-validations:
                            - rule: "'memory' in self"
                              message: a memory limit is required, since it is the memory budget
                mixer: *member
                template:
                  description: >-
                    The pod template of leaves and mixers. The operator gives the first container
                    its arguments, its resources and the settings that follow from them.
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      type: object
                      properties:
                        labels: {type: object, additionalProperties: {type: string}}
                        annotations: {type: object, additionalProperties: {type: string}}
                    spec:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      required: [containers]
                      properties:
                        containers:
                          type: array
                          minItems: 1
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                            required: [name, image]
                            properties:
                              name: {type: string}
                              image: {type: string}
            status:
              type: object
              # Helm takes a resource with no status for a ready one, and would not wait for it.
              default: {observedGeneration: 0}
              properties:
                observedGeneration: {type: integer, format: int64}
                defaultReplicas:
                  description: The last value of spec.defaultReplicas that was acted on.
                  type: integer
                replicas: {type: integer, description: Leaf pods that are not terminating.}
                readyReplicas: {type: integer, description: Leaves that the root gives work to.}
                readyMixers: {type: integer, description: Mixers that the root gives work to.}
                slots: {type: integer, description: The slots of the ready leaves.}
                selector: {type: string, description: The label selector of the leaf pods.}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False"]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
