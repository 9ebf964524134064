{{- /* Generated from manifests/base by `make manifests`. Do not edit. */}}
{{- if .Values.installCRDs }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: poisonpolicies.poisonpolicy.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: poisonpolicy.dev
  scope: Namespaced
  names:
    kind: PoisonPolicy
    plural: poisonpolicies
    singular: poisonpolicy
    shortNames:
    - pp
    - dlq
    - dead-letter
    - dead-letters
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
    - name: Queue
      type: string
      jsonPath: .status.queue
    - name: Dead
      type: integer
      jsonPath: .status.deadLetters
    - name: Retrying
      type: integer
      jsonPath: .status.retrying
    - name: Backlog
      type: integer
      jsonPath: .status.backlog
    - name: Consumers
      type: integer
      jsonPath: .status.consumers
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Suspects
      type: integer
      jsonPath: .status.suspects
      priority: 1
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      priority: 1
    schema:
      openAPIV3Schema:
        description: A queue or a topic, its retries and its dead letters.
        properties:
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 253
          spec:
            properties:
              broker:
                properties:
                  name:
                    description: The MessageBroker's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                    description: Its namespace; by default the policy's. Another namespace's broker must grant access
                      in spec.access.
                required:
                - name
                type: object
                description: The MessageBroker that holds the queue or topic. It cannot change.
              queue:
                properties:
                  name:
                    maxLength: 255
                    minLength: 1
                    pattern: ^[^\x00-\x1f\x7f]*$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 200 bytes of UTF-8
                      rule: size(bytes(self)) <= 200
                    - message: 'is reserved: it must not start with amq. or have the part .poison'
                      rule: '!self.matches(''[.]poison([.]|$)|^amq[.]|^[.][.]?$'')'
                    description: The queue's name; by default the policy's. An existing queue is adopted with its
                      messages.
                  type:
                    enum:
                    - quorum
                    - classic
                    type: string
                    default: quorum
                    description: The queue's type. An existing queue must have it. A classic queue needs a consumer.
                  bindings:
                    default: []
                    description: Where messages come from. A binding removed from this list is removed from the
                      broker.
                    items:
                      properties:
                        exchange:
                          description: The exchange to take messages from. It is created if it is missing.
                          maxLength: 255
                          minLength: 1
                          pattern: ^[^\x00-\x1f\x7f]*$
                          type: string
                          x-kubernetes-validations:
                          - message: must be at most 255 bytes of UTF-8
                            rule: size(bytes(self)) <= 255
                          - message: must not have the part .poison, which marks a policy's private names
                            rule: '!self.matches(''[.]poison([.]|$)'')'
                        exchangeType:
                          enum:
                          - topic
                          - direct
                          - fanout
                          type: string
                          default: topic
                          description: The exchange's type. An existing exchange must have it.
                        routingKey:
                          maxLength: 255
                          pattern: ^[^\x00-\x1f\x7f]*$
                          type: string
                          x-kubernetes-validations:
                          - message: must be at most 255 bytes of UTF-8
                            rule: size(bytes(self)) <= 255
                          description: The key or pattern to bind with. Only a fanout needs none.
                      required:
                      - exchange
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .routingKey
                        message: 'is required unless exchangeType is fanout. Quote it: an unquoted # starts a YAML
                          comment'
                        rule: has(self.routingKey) || self.exchangeType == 'fanout'
                    maxItems: 128
                    type: array
                  external:
                    default: false
                    description: Leave creating and binding the queue to someone else, and wait for it to exist.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - fieldPath: .bindings
                  message: must give one exchange one exchangeType
                  rule: self.bindings.all(a, self.bindings.all(b, a.exchangeType == b.exchangeType || a.exchange
                    != b.exchange))
                - fieldPath: .bindings
                  message: must be empty when the queue is external
                  rule: '!self.external || size(self.bindings) == 0'
                description: On RabbitMQ, the work queue. By default a quorum queue of the policy's name.
              topic:
                properties:
                  name:
                    maxLength: 249
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must have only ASCII letters, digits and . _ -
                      rule: self.matches('^[A-Za-z0-9._-]*$')
                    - message: 'is reserved: it must not be . or start with two of . and _, as internal topics do'
                      rule: '!self.matches(''^[._][._]|^[.]$'')'
                    description: The topic's name; by default the policy's. It is created if it is missing, and
                      otherwise only read.
                  group:
                    maxLength: 255
                    minLength: 1
                    pattern: ^[^\x00-\x1f\x7f]*$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 255 bytes of UTF-8
                      rule: size(bytes(self)) <= 255
                    description: The consumer group; by default the policy's name. No two policies can share one.
                  partitions:
                    maximum: 10000
                    minimum: 1
                    type: integer
                    description: The topic's partitions. By default an existing topic may have any, and a new one
                      gets the broker's.
                  replicationFactor:
                    maximum: 1000
                    minimum: 1
                    type: integer
                    description: The topic's replicas, if it is created; by default 3, or every broker of a smaller
                      cluster.
                  config:
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                    default: {}
                    description: Settings that the topic is created with. Where an existing topic differs, status
                      says so.
                    maxProperties: 128
                    type: object
                    x-kubernetes-validations:
                    - message: 'must have keys such as retention.ms: lower-case letters, digits and . _ -'
                      rule: self.all(key, key.matches('^[a-z0-9._-]+$'))
                  startFrom:
                    default: Earliest
                    description: 'Where a group with no committed offsets begins: Earliest, Latest or an RFC 3339
                      time.'
                    maxLength: 35
                    type: string
                    x-kubernetes-validations:
                    - message: must be Earliest, Latest or a time since 1970, such as 2026-05-04T03:02:01Z
                      rule: self in ['Earliest', 'Latest'] || (self.matches('^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$')
                        && int(timestamp(self.replace(' ', 'T'))) >= 0)
                  allowPartitionGrowth:
                    default: false
                    description: Add partitions to a topic that has too few. That moves keys, so their order is
                      broken once.
                    type: boolean
                  sessionTimeout:
                    default: 10s
                    description: How long a killed pod keeps its partitions. Brokers refuse less than 6s by default.
                    maxLength: 32
                    pattern: ^(([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be from 1s to 30m, in whole milliseconds
                      rule: duration(self) >= duration('1s') && duration(self) <= duration('30m') && !self.matches('[.][0-9]+ms')
                type: object
                x-kubernetes-validations:
                - fieldPath: .partitions
                  message: is required with allowPartitionGrowth
                  rule: '!self.allowPartitionGrowth || has(self.partitions)'
                - fieldPath: .config
                  message: min.insync.replicas in config must be from 1 to replicationFactor, or no record could
                    be written
                  rule: '!(''min.insync.replicas'' in self.config) || (int(self.config[''min.insync.replicas''])
                    >= 1 && int(self.config[''min.insync.replicas'']) <= (has(self.replicationFactor) ? self.replicationFactor
                    : 32767))'
                description: On Kafka, the topic and the consumer group. It is required there, if only as {}.
              maxRetries:
                default: 3
                description: Retries after the first attempt, before a message is dead-lettered. 3 means four attempts
                  in all.
                maximum: 100000
                minimum: 0
                type: integer
              deadLetter:
                properties:
                  queue:
                    maxLength: 255
                    minLength: 1
                    pattern: ^[^\x00-\x1f\x7f]*$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 200 bytes of UTF-8
                      rule: size(bytes(self)) <= 200
                    - message: 'is reserved: it must not start with amq. or have the part .poison'
                      rule: '!self.matches(''[.]poison([.]|$)|^amq[.]|^[.][.]?$'')'
                    description: The dead-letter queue; by default <queue>.dlq. No two policies can share one.
                  topic:
                    maxLength: 249
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: must have only ASCII letters, digits and . _ -
                      rule: self.matches('^[A-Za-z0-9._-]*$')
                    - message: 'is reserved: it must not be . or start with two of . and _, as internal topics do'
                      rule: '!self.matches(''^[._][._]|^[.]$'')'
                    - message: must not end in .replay, which marks a group's replay topic
                      rule: '!self.matches(''[._]replay$'')'
                    description: On Kafka, the dead-letter topic; by default <topic>.<group>.dlq. No two policies
                      can share one.
                  exchange:
                    maxLength: 255
                    minLength: 1
                    pattern: ^[^\x00-\x1f\x7f]*$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 255 bytes of UTF-8
                      rule: size(bytes(self)) <= 255
                    - message: must not have the part .poison, which marks a policy's private names
                      rule: '!self.matches(''[.]poison([.]|$)'')'
                    description: An exchange that gets a copy of each dead letter, for other queues to see.
                  exchangeType:
                    enum:
                    - topic
                    - direct
                    - fanout
                    type: string
                    description: That exchange's type. By default any will do, and a missing exchange is created
                      as a topic.
                  routingKey:
                    maxLength: 255
                    pattern: ^[^\x00-\x1f\x7f]*$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at most 255 bytes of UTF-8
                      rule: size(bytes(self)) <= 255
                    - message: must not have the part .poison, which marks a policy's private names
                      rule: '!self.matches(''[.]poison([.]|$)'')'
                    description: The routing key of the copy; by default the work queue's name.
                type: object
                x-kubernetes-validations:
                - fieldPath: .exchange
                  message: is required with routingKey or exchangeType
                  rule: has(self.exchange) || !(has(self.routingKey) || has(self.exchangeType))
                default: {}
                description: Where messages go that cannot be handled.
              consumer:
                properties:
                  port:
                    description: The port on which the app listens, on 127.0.0.1.
                    maximum: 65535
                    minimum: 1
                    type: integer
                  path:
                    default: /
                    description: The path, and any query, that messages are posted to. Percent-encode spaces and
                      non-ASCII text.
                    maxLength: 1024
                    pattern: ^/([A-Za-z0-9._~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*$
                    type: string
                  concurrency:
                    default: 10
                    description: The most messages in flight in one pod.
                    maximum: 1000
                    minimum: 1
                    type: integer
                  timeout:
                    default: 30s
                    description: How long the app may take to answer. At most 25m, as RabbitMQ takes a message back
                      after 30m.
                    maxLength: 32
                    pattern: ^(([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$
                    type: string
                    x-kubernetes-validations:
                    - message: must be from 1ms to 25m, in whole milliseconds
                      rule: duration(self) >= duration('1ms') && duration(self) <= duration('25m') && !self.matches('[.][0-9]+ms')
                  backoff:
                    default:
                    - 1s
                    - 10s
                    - 1m
                    description: The wait before each retry. The last one repeats, and an empty list retries at
                      once.
                    items:
                      maxLength: 32
                      pattern: ^(([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$
                      type: string
                      x-kubernetes-validations:
                      - message: must be from 0s to 168h, in whole milliseconds
                        rule: duration(self) >= duration('0s') && duration(self) <= duration('168h') && !self.matches('[.][0-9]+ms')
                    maxItems: 20
                    type: array
                  maxCrashes:
                    default: 2
                    description: A message is dead-lettered once it has crashed the app this many times while running
                      alone.
                    maximum: 1000
                    minimum: 1
                    type: integer
                  ordering:
                    enum:
                    - None
                    - Strict
                    - Key
                    type: string
                    description: 'Strict retries in place, in the queue''s or partition''s order; Key does so for
                      each key, on Kafka.

                      By default None on RabbitMQ, where Strict is fixed at creation, and Strict on Kafka.'
                  orderingKey:
                    properties:
                      header:
                        maxLength: 255
                        minLength: 1
                        pattern: ^[^\x00-\x1f\x7f]*$
                        type: string
                        description: The record header whose value is the key to keep in order.
                      keyField:
                        maxLength: 255
                        minLength: 1
                        pattern: ^[^\x00-\x1f\x7f]*$
                        type: string
                        description: The field of the record's JSON key whose value is the key to keep in order.
                    type: object
                    x-kubernetes-validations:
                    - message: must have exactly one of header and keyField
                      rule: has(self.header) != has(self.keyField)
                    description: Under Key, what stands in for the record's whole key.
                  protocol:
                    enum:
                    - CloudEvents
                    - Dapr
                    type: string
                    default: CloudEvents
                    description: CloudEvents posts the body as it is, in binary mode. Dapr speaks to a Dapr subscriber.
                  breaker:
                    properties:
                      failures:
                        default: 10
                        description: Intake pauses when this many different messages fail in a row. 0 turns the
                          breaker off.
                        maximum: 100000
                        minimum: 0
                        type: integer
                      grace:
                        default: 10m
                        description: For how long failed probes and busy replies cost a message nothing.
                        maxLength: 32
                        pattern: ^(([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m|h)){1,4}$
                        type: string
                        x-kubernetes-validations:
                        - message: must be from 0s to 168h, in whole milliseconds
                          rule: duration(self) >= duration('0s') && duration(self) <= duration('168h') && !self.matches('[.][0-9]+ms')
                    type: object
                    default:
                      failures: 10
                      grace: 10m
                    description: Tells an outage from poison, so that an outage does not empty the queue into the
                      dead letters.
                  statuses:
                    properties:
                      done:
                        default: []
                        description: The message was handled.
                        items:
                          maximum: 599
                          minimum: 200
                          type: integer
                        maxItems: 400
                        type: array
                      reject:
                        default: []
                        description: 'The message can never be handled: dead-letter it now.'
                        items:
                          maximum: 599
                          minimum: 200
                          type: integer
                        maxItems: 400
                        type: array
                      retry:
                        default: []
                        description: 'The attempt failed: charge it, and retry after the backoff.'
                        items:
                          maximum: 599
                          minimum: 200
                          type: integer
                        maxItems: 400
                        type: array
                      busy:
                        default: []
                        description: 'The app is overloaded: slow down, and charge nothing.'
                        items:
                          maximum: 599
                          minimum: 200
                          type: integer
                        maxItems: 400
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .reject
                      message: must not repeat a status that is under done
                      rule: '!self.reject.exists(code, code in self.done)'
                    - fieldPath: .retry
                      message: must not repeat a status that is under done
                      rule: '!self.retry.exists(code, code in self.done)'
                    - fieldPath: .busy
                      message: must not repeat a status that is under done
                      rule: '!self.busy.exists(code, code in self.done)'
                    - fieldPath: .retry
                      message: must not repeat a status that is under reject
                      rule: '!self.retry.exists(code, code in self.reject)'
                    - fieldPath: .busy
                      message: must not repeat a status that is under reject
                      rule: '!self.busy.exists(code, code in self.reject)'
                    - fieldPath: .busy
                      message: must not repeat a status that is under retry
                      rule: '!self.busy.exists(code, code in self.retry)'
                    default:
                      done: []
                      reject: []
                      retry: []
                      busy: []
                    description: HTTP statuses that mean something else for this app than they do in the protocol.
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
                    description: 'A Secret with the keys username and password for the sidecar. On RabbitMQ, the
                      operator makes a user

                      by default. On Kafka it is required if the broker has a saslMechanism.'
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
                    description: A Secret with the keys tls.crt and tls.key, for a broker that asks sidecars for
                      a certificate.
                required:
                - port
                type: object
                x-kubernetes-validations:
                - fieldPath: .orderingKey
                  message: has no effect unless ordering is Key
                  rule: '!has(self.orderingKey) || (has(self.ordering) && self.ordering == ''Key'')'
                description: How the sidecar feeds the app. Without it the app consumes, and the broker enforces
                  maxRetries.
              deletionPolicy:
                enum:
                - Retain
                - Delete
                type: string
                default: Retain
                description: Retain keeps every queue or topic when the policy goes. Delete removes those that it
                  created.
            required:
            - broker
            type: object
            x-kubernetes-validations:
            - fieldPath: .queue
              message: 'is for RabbitMQ and topic is for Kafka: give one of them'
              rule: '!(has(self.queue) && has(self.topic))'
            - fieldPath: .consumer
              message: is required with a topic, since Kafka cannot count deliveries to a consumer group
              rule: '!has(self.topic) || has(self.consumer)'
            - fieldPath: .consumer.ordering
              message: Key is for Kafka, and this policy has no topic
              rule: has(self.topic) || !(has(self.consumer) && has(self.consumer.ordering) && self.consumer.ordering
                == 'Key')
            - fieldPath: .deadLetter.topic
              message: is for Kafka, and this policy has no topic
              rule: has(self.topic) || !has(self.deadLetter.topic)
            - fieldPath: .deadLetter.queue
              message: is for RabbitMQ, and this policy has a topic
              rule: '!has(self.topic) || !has(self.deadLetter.queue)'
            - fieldPath: .deadLetter.exchange
              message: is for RabbitMQ, and this policy has a topic
              rule: '!has(self.topic) || !has(self.deadLetter.exchange)'
            - fieldPath: .queue.type
              message: classic needs a consumer, since only a quorum queue can count deliveries by itself
              rule: '!has(self.queue) || self.queue.type == ''quorum'' || has(self.consumer)'
            - fieldPath: .consumer.ordering
              message: Strict needs a quorum queue
              rule: '!has(self.queue) || self.queue.type == ''quorum'' || !(!has(self.topic) && has(self.consumer)
                && has(self.consumer.ordering) && self.consumer.ordering == ''Strict'')'
            - fieldPath: .broker
              message: 'cannot change: delete the policy and apply it again, which under Retain keeps every message'
              rule: (self.broker) == (oldSelf.broker)
            - fieldPath: .topic
              message: 'cannot be added or removed: delete the policy and apply it again, which under Retain keeps
                every message'
              rule: (has(self.topic)) == (has(oldSelf.topic))
            - fieldPath: .consumer.ordering
              message: 'Strict is fixed at creation: delete the policy and apply it again, which under Retain keeps
                every message'
              rule: (!has(self.topic) && has(self.consumer) && has(self.consumer.ordering) && self.consumer.ordering
                == 'Strict') == (!has(oldSelf.topic) && has(oldSelf.consumer) && has(oldSelf.consumer.ordering)
                && oldSelf.consumer.ordering == 'Strict')
            description: The queue or topic, and what becomes of its messages that cannot be handled.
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
              queue:
                type: string
                description: The name of the work queue, or of the topic.
              deadLetterQueue:
                type: string
                description: The name of the dead-letter queue or topic.
              group:
                type: string
                description: On Kafka, the consumer group.
              replayTopic:
                type: string
                description: On Kafka, the topic through which dead letters go back to the group.
              deadLetters:
                type: integer
                description: Messages in the dead-letter queue. Like every count, it is absent while it is unknown.
              backlog:
                type: integer
                description: Messages in the work queue, including those being handled. On Kafka, the lag.
              retrying:
                type: integer
                description: Messages that are waiting out a backoff, or due for another attempt.
              suspects:
                type: integer
                description: Messages that were in flight during a crash, and wait to run alone.
              consumers:
                type: integer
                description: Consumers of the work queue, or members of the group.
              sidecars:
                type: integer
                description: Sidecars that are connected to the broker.
            type: object
            default:
              observedGeneration: -1
            description: Whether the topology is in place, and how many messages are where.
          apiVersion:
            type: string
            description: The group and version of this schema.
          kind:
            type: string
            description: The kind of this resource.
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name must be at most 200 characters, since other names are made from it
          rule: size(self.metadata.name) <= 200
        - fieldPath: .spec.queue.name
          message: 'is required, since the policy''s name as a queue''s is reserved: it must not start with amq.
            or have the part .poison'
          rule: 'has(self.spec.topic) || !(has(self.spec.queue) && has(self.spec.queue.name) ? self.spec.queue.name
            : self.metadata.name).matches(''[.]poison([.]|$)|^amq[.]|^[.][.]?$'')'
        - fieldPath: .spec.deadLetter.queue
          message: must not be the work queue
          rule: '!has(self.spec.deadLetter.queue) || self.spec.deadLetter.queue != (has(self.spec.queue) && has(self.spec.queue.name)
            ? self.spec.queue.name : self.metadata.name)'
        - fieldPath: .spec.deadLetter.topic
          message: must not be the topic itself, nor differ from it only in . and _
          rule: '!has(self.spec.deadLetter.topic) || self.spec.deadLetter.topic.replace(''_'', ''.'') != (has(self.spec.topic)
            && has(self.spec.topic.name) ? self.spec.topic.name : self.metadata.name).replace(''_'', ''.'')'
        - fieldPath: .spec.topic.name
          message: 'cannot change: delete the policy and apply it again, which under Retain keeps every message'
          rule: '(has(self.spec.topic) && has(self.spec.topic.name) ? self.spec.topic.name : self.metadata.name)
            == (has(oldSelf.spec.topic) && has(oldSelf.spec.topic.name) ? oldSelf.spec.topic.name : oldSelf.metadata.name)'
        - fieldPath: .spec.topic.group
          message: 'cannot change: delete the policy and apply it again, which under Retain keeps every message'
          rule: '(has(self.spec.topic) && has(self.spec.topic.group) ? self.spec.topic.group : self.metadata.name)
            == (has(oldSelf.spec.topic) && has(oldSelf.spec.topic.group) ? oldSelf.spec.topic.group : oldSelf.metadata.name)'
        - fieldPath: .spec.deadLetter.topic
          message: 'cannot change: delete the policy and apply it again, which under Retain keeps every message'
          rule: '(has(self.spec.deadLetter.topic) ? self.spec.deadLetter.topic : (has(self.spec.topic) && has(self.spec.topic.group)
            ? self.spec.topic.group : self.metadata.name).matches(''^[A-Za-z0-9-]+$'') && size(has(self.spec.topic)
            && has(self.spec.topic.name) ? self.spec.topic.name : self.metadata.name) + size(has(self.spec.topic)
            && has(self.spec.topic.group) ? self.spec.topic.group : self.metadata.name) < 242 ? (has(self.spec.topic)
            && has(self.spec.topic.name) ? self.spec.topic.name : self.metadata.name) + ''.'' + (has(self.spec.topic)
            && has(self.spec.topic.group) ? self.spec.topic.group : self.metadata.name) + ''.dlq'' : '''') == (has(oldSelf.spec.deadLetter.topic)
            ? oldSelf.spec.deadLetter.topic : (has(oldSelf.spec.topic) && has(oldSelf.spec.topic.group) ? oldSelf.spec.topic.group
            : oldSelf.metadata.name).matches(''^[A-Za-z0-9-]+$'') && size(has(oldSelf.spec.topic) && has(oldSelf.spec.topic.name)
            ? oldSelf.spec.topic.name : oldSelf.metadata.name) + size(has(oldSelf.spec.topic) && has(oldSelf.spec.topic.group)
            ? oldSelf.spec.topic.group : oldSelf.metadata.name) < 242 ? (has(oldSelf.spec.topic) && has(oldSelf.spec.topic.name)
            ? oldSelf.spec.topic.name : oldSelf.metadata.name) + ''.'' + (has(oldSelf.spec.topic) && has(oldSelf.spec.topic.group)
            ? oldSelf.spec.topic.group : oldSelf.metadata.name) + ''.dlq'' : '''')'
        - fieldPath: .spec.queue.name
          message: 'cannot change: delete the policy and apply it again, which under Retain keeps every message'
          rule: '(has(self.spec.queue) && has(self.spec.queue.name) ? self.spec.queue.name : self.metadata.name)
            == (has(oldSelf.spec.queue) && has(oldSelf.spec.queue.name) ? oldSelf.spec.queue.name : oldSelf.metadata.name)'
        - fieldPath: .spec.deadLetter.queue
          message: 'cannot change: delete the policy and apply it again, which under Retain keeps every message'
          rule: '(has(self.spec.deadLetter.queue) ? self.spec.deadLetter.queue : (has(self.spec.queue) && has(self.spec.queue.name)
            ? self.spec.queue.name : self.metadata.name) + ''.dlq'') == (has(oldSelf.spec.deadLetter.queue) ? oldSelf.spec.deadLetter.queue
            : (has(oldSelf.spec.queue) && has(oldSelf.spec.queue.name) ? oldSelf.spec.queue.name : oldSelf.metadata.name)
            + ''.dlq'')'
{{- end }}
