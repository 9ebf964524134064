{{- /* Generated from manifests/base by `make manifests`. Do not edit. */}}
{{- if .Values.installCRDs }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: messagebrokers.poisonpolicy.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: poisonpolicy.dev
  scope: Namespaced
  names:
    kind: MessageBroker
    plural: messagebrokers
    singular: messagebroker
    shortNames:
    - mb
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: string
      jsonPath: .status.version
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: A message broker that PoisonPolicies can use.
        properties:
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 253
          spec:
            properties:
              rabbitmq:
                properties:
                  addresses:
                    description: AMQP addresses as host:port, tried in turn. Sidecars use them too, so a Service
                      needs its namespace.
                    items:
                      maxLength: 261
                      pattern: ^([A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\]):([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  managementUrl:
                    description: The management API, such as http://rabbitmq.messaging:15672, with no credentials
                      and no /api.
                    maxLength: 1024
                    pattern: ^https?://([A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\])(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?(/[A-Za-z0-9._~/-]*)?$
                    type: string
                  vhost:
                    default: /
                    description: The virtual host. It must exist.
                    maxLength: 255
                    minLength: 1
                    pattern: ^[^\x00-\x1f\x7f]*$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 255 bytes of UTF-8
                      rule: size(bytes(self)) <= 255
                  credentialsSecret:
                    properties:
                      name:
                        description: The Secret's name. It is always read from the namespace of the resource that
                          names it.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret with the keys username and password, of a user with the administrator
                      tag.
                  tls:
                    default: false
                    description: Whether the addresses speak TLS. The management API does when its URL is https.
                    type: boolean
                  caSecret:
                    properties:
                      name:
                        description: The Secret's name. It is always read from the namespace of the resource that
                          names it.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret whose key ca.crt is trusted instead of the system's authorities. Sidecars
                      get that key.
                  clientCertificateSecret:
                    properties:
                      name:
                        description: The Secret's name. It is always read from the namespace of the resource that
                          names it.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret with the keys tls.crt and tls.key, which the operator presents. Sidecars
                      never get them.
                required:
                - addresses
                - managementUrl
                - credentialsSecret
                type: object
                x-kubernetes-validations:
                - fieldPath: .caSecret
                  message: has no effect unless tls is true or managementUrl is https
                  rule: '!has(self.caSecret) || self.tls || self.managementUrl.startsWith(''https'')'
                description: A RabbitMQ cluster, 3.13 or later, and one virtual host in it.
              kafka:
                properties:
                  addresses:
                    description: Bootstrap addresses as host:port. Sidecars use them too, so a Service needs its
                      namespace.
                    items:
                      maxLength: 261
                      pattern: ^([A-Za-z0-9_][A-Za-z0-9._-]*|\[[0-9A-Fa-f:.]+\]):([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  tls:
                    default: false
                    description: Whether the addresses speak TLS.
                    type: boolean
                  caSecret:
                    properties:
                      name:
                        description: The Secret's name. It is always read from the namespace of the resource that
                          names it.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret whose key ca.crt is trusted instead of the system's authorities. Sidecars
                      get that key.
                  clientCertificateSecret:
                    properties:
                      name:
                        description: The Secret's name. It is always read from the namespace of the resource that
                          names it.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret with the keys tls.crt and tls.key, which the operator presents. Sidecars
                      never get them.
                  saslMechanism:
                    enum:
                    - SCRAM-SHA-512
                    - SCRAM-SHA-256
                    - PLAIN
                    type: string
                    description: How the operator and the sidecars sign in. By default they do not.
                  credentialsSecret:
                    properties:
                      name:
                        description: The Secret's name. It is always read from the namespace of the resource that
                          names it.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret with the keys username and password, for the operator. Sidecars never
                      get them.
                required:
                - addresses
                type: object
                x-kubernetes-validations:
                - fieldPath: .caSecret
                  message: has no effect unless tls is true
                  rule: '!has(self.caSecret) || self.tls'
                - fieldPath: .clientCertificateSecret
                  message: has no effect unless tls is true
                  rule: '!has(self.clientCertificateSecret) || self.tls'
                - fieldPath: .credentialsSecret
                  message: is required with saslMechanism
                  rule: '!has(self.saslMechanism) || has(self.credentialsSecret)'
                - fieldPath: .saslMechanism
                  message: is required with credentialsSecret
                  rule: has(self.saslMechanism) || !has(self.credentialsSecret)
                description: A Kafka cluster.
              access:
                default: []
                description: What policies in other namespaces may do. With no entry, only this namespace may use
                  the broker.
                items:
                  properties:
                    namespaces:
                      description: The namespaces that this entry is for. Here and below, * stands for any run of
                        characters.
                      items:
                        maxLength: 63
                        pattern: ^[a-z0-9*-]+$
                        type: string
                      maxItems: 256
                      minItems: 1
                      type: array
                    queues:
                      description: The queues that their policies may claim. A queue's default dead-letter queue
                        comes with it.
                      items:
                        maxLength: 255
                        minLength: 1
                        pattern: ^[^\x00-\x1f\x7f]*$
                        type: string
                      maxItems: 256
                      type: array
                    exchanges:
                      default: []
                      description: The exchanges that their queues may be bound to.
                      items:
                        maxLength: 255
                        minLength: 1
                        pattern: ^[^\x00-\x1f\x7f]*$
                        type: string
                      maxItems: 256
                      type: array
                    deadLetterExchanges:
                      default: []
                      description: The exchanges that they may send copies of dead letters to.
                      items:
                        maxLength: 255
                        minLength: 1
                        pattern: ^[^\x00-\x1f\x7f]*$
                        type: string
                      maxItems: 256
                      type: array
                    topics:
                      description: The topics that they may consume, create or dead-letter to. A group's default
                        topics come with it.
                      items:
                        maxLength: 255
                        minLength: 1
                        pattern: ^[^\x00-\x1f\x7f]*$
                        type: string
                      maxItems: 256
                      type: array
                    groups:
                      description: The consumer groups that their policies may claim.
                      items:
                        maxLength: 255
                        minLength: 1
                        pattern: ^[^\x00-\x1f\x7f]*$
                        type: string
                      maxItems: 256
                      type: array
                  required:
                  - namespaces
                  type: object
                maxItems: 1024
                type: array
            type: object
            x-kubernetes-validations:
            - message: must have exactly one of rabbitmq and kafka
              rule: has(self.rabbitmq) != has(self.kafka)
            - fieldPath: .access
              message: must have queues in every entry, on a rabbitmq broker
              rule: '!has(self.rabbitmq) || self.access.all(it, (has(it.queues) && size(it.queues) > 0) == true)'
            - fieldPath: .access
              message: must not have topics or groups on a rabbitmq broker
              rule: '!has(self.rabbitmq) || self.access.all(it, (has(it.topics) && size(it.topics) > 0) == false
                && (has(it.groups) && size(it.groups) > 0) == false)'
            - fieldPath: .access
              message: must have topics and groups in every entry, on a kafka broker
              rule: '!has(self.kafka) || self.access.all(it, (has(it.topics) && size(it.topics) > 0) == true &&
                (has(it.groups) && size(it.groups) > 0) == true)'
            - fieldPath: .access
              message: must not have queues or exchanges or deadLetterExchanges on a kafka broker
              rule: '!has(self.kafka) || self.access.all(it, (has(it.queues) && size(it.queues) > 0) == false &&
                (has(it.exchanges) && size(it.exchanges) > 0) == false && (has(it.deadLetterExchanges) && size(it.deadLetterExchanges)
                > 0) == false)'
            description: How to reach the broker, and who may use it.
          status:
            properties:
              observedGeneration:
                default: -1
                description: The generation of the spec that the conditions are about; -1 until the operator has
                  looked.
                type: integer
              conditions:
                items:
                  properties:
                    type:
                      description: Ready, Reconciling, Stalled, DeadLetters, Consuming, Sidecars or TopicMatches.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    message:
                      description: The cause, and what to do about it.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition is about.
                      type: integer
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                description: The current state. Reconciling and Stalled are listed only while they are true.
              version:
                type: string
                description: The broker's version. Kafka does not tell it.
            type: object
            default:
              observedGeneration: -1
            description: Whether the operator can use the broker.
          apiVersion:
            type: string
            description: The group and version of this schema.
          kind:
            type: string
            description: The kind of this resource.
        required:
        - spec
        type: object
{{- end }}
