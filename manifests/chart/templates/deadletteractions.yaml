{{- /* Generated from manifests/base by `make manifests`. Do not edit. */}}
{{- if .Values.installCRDs }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deadletteractions.poisonpolicy.dev
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: poisonpolicy.dev
  scope: Namespaced
  names:
    kind: DeadLetterAction
    plural: deadletteractions
    singular: deadletteraction
    shortNames:
    - dla
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Policy
      type: string
      jsonPath: .spec.policy
    - name: Action
      type: string
      jsonPath: .spec.action
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Matched
      type: integer
      jsonPath: .status.matched
    - name: Processed
      type: integer
      jsonPath: .status.processed
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A peek, replay or drop of one policy's dead letters, or a rewind. The operator carries it out
          once.
        properties:
          metadata:
            type: object
            properties:
              name:
                type: string
                maxLength: 253
          spec:
            properties:
              policy:
                description: The PoisonPolicy, in this namespace, whose dead letters to act on.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              action:
                enum:
                - Peek
                - Replay
                - Drop
                - Rewind
                type: string
                description: 'Peek reads them, Replay gives them to the policy''s consumer again, and Drop deletes
                  them for good.


                  Rewind, on Kafka, leaves them alone and moves the policy''s group back in its topic.'
              to:
                maxLength: 35
                pattern: ^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                type: string
                x-kubernetes-validations:
                - message: must be a time such as 2026-05-04T03:02:01Z
                  rule: timestamp(self.replace(' ', 'T')) >= timestamp('0001-01-01T00:00:00Z')
                description: 'For a Rewind: process again every record from this time on.'
              filter:
                properties:
                  ids:
                    items:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    maxItems: 10000
                    minItems: 1
                    type: array
                    description: Any of these ids, as a peek shows them.
                    nullable: true
                  reasons:
                    items:
                      maxLength: 1024
                      minLength: 1
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                    description: 'Any of these: rejected, retries-exhausted, crashed, or the broker''s delivery_limit,
                      expired, maxlen.'
                    nullable: true
                  causes:
                    items:
                      pattern: ^[0-9a-f]{10}$
                      type: string
                    maxItems: 256
                    minItems: 1
                    type: array
                    description: Any of these groups, by the codes that `kubectl poison why` shows.
                    nullable: true
                  error:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: Text that the error contains, in any case. It is not a pattern.
                    nullable: true
                  since:
                    maxLength: 35
                    pattern: ^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time such as 2026-05-04T03:02:01Z
                      rule: timestamp(self.replace(' ', 'T')) >= timestamp('0001-01-01T00:00:00Z')
                    description: Dead-lettered at this time or later.
                    nullable: true
                  until:
                    maxLength: 35
                    pattern: ^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                    type: string
                    x-kubernetes-validations:
                    - message: must be a time such as 2026-05-04T03:02:01Z
                      rule: timestamp(self.replace(' ', 'T')) >= timestamp('0001-01-01T00:00:00Z')
                    description: Dead-lettered before this time.
                    nullable: true
                  routingKey:
                    maxLength: 255
                    type: string
                    description: 'The original routing key, or a Kafka record''s key. * stands for one word and
                      # for any number.'
                    nullable: true
                  headers:
                    items:
                      properties:
                        name:
                          description: The header's name, in its exact case.
                          maxLength: 1024
                          minLength: 1
                          type: string
                        value:
                          maxLength: 4096
                          type: string
                          description: Its value as text. By default any value will do.
                          nullable: true
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: 'has a key with no value. Left out, it would select more. Give it a value or remove
                          it, and quote a value that has a #'
                        rule: 'size(dyn(self)) == (has(self.name) ? 1 : 0) + (has(self.value) ? 1 : 0)'
                    maxItems: 32
                    minItems: 1
                    type: array
                    description: Headers that the message has, all of them.
                    nullable: true
                type: object
                x-kubernetes-validations:
                - message: 'has a key with no value. Left out, it would select more. Give it a value or remove it,
                    and quote a value that has a #'
                  rule: 'size(dyn(self)) == (has(self.ids) ? 1 : 0) + (has(self.reasons) ? 1 : 0) + (has(self.causes)
                    ? 1 : 0) + (has(self.error) ? 1 : 0) + (has(self.since) ? 1 : 0) + (has(self.until) ? 1 : 0)
                    + (has(self.routingKey) ? 1 : 0) + (has(self.headers) ? 1 : 0)'
                - message: must have one of ids, reasons, causes, error, since, until, routingKey, headers. To select
                    everything, leave it out
                  rule: has(self.ids) || has(self.reasons) || has(self.causes) || has(self.error) || has(self.since)
                    || has(self.until) || has(self.routingKey) || has(self.headers)
                - fieldPath: .until
                  message: must be later than since
                  rule: '!has(self.since) || !has(self.until) || timestamp(self.since.replace('' '', ''T'')) < timestamp(self.until.replace(''
                    '', ''T''))'
                description: Which dead letters. They must meet every criterion that is given.
                nullable: true
              all:
                default: false
                description: Says that having no filter is meant. A Drop needs one or the other.
                type: boolean
              deadBy:
                maxLength: 35
                pattern: ^[12][0-9]{3}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])$
                type: string
                x-kubernetes-validations:
                - message: must be a time such as 2026-05-04T03:02:01Z
                  rule: timestamp(self.replace(' ', 'T')) >= timestamp('0001-01-01T00:00:00Z')
                description: Leave messages that died after this time. Unlike filter.until, it allows those of unknown
                  age.
                nullable: true
              limit:
                maximum: 2147483647
                minimum: 1
                type: integer
                description: The most messages to act on, oldest first. A Peek returns 10 by default, and 1000 at
                  most.
                nullable: true
              ratePerSecond:
                maximum: 1000000
                minimum: 1
                type: integer
                description: The most messages to replay or drop in a second. By default, as many as the broker
                  takes.
              dryRun:
                default: false
                description: Only count what a Replay, Drop or Rewind would take.
                type: boolean
              publicKey:
                pattern: ^[A-Za-z0-9+/]{43}=$
                type: string
                description: 'For a Peek: an X25519 key in base64, to seal the result to. kubectl poison makes one
                  each time.'
              summarize:
                default: false
                description: 'For a Peek: return the messages'' causes, as groups, instead of the messages.'
                type: boolean
            required:
            - policy
            - action
            type: object
            x-kubernetes-validations:
            - message: 'cannot change: an action runs once, so create another'
              rule: self == oldSelf
            - message: 'has a key with no value. Left out, it would select more. Give it a value or remove it, and
                quote a value that has a #'
              rule: 'size(dyn(self)) == (has(self.policy) ? 1 : 0) + (has(self.action) ? 1 : 0) + (has(self.to)
                ? 1 : 0) + (has(self.filter) ? 1 : 0) + (has(self.all) ? 1 : 0) + (has(self.deadBy) ? 1 : 0) + (has(self.limit)
                ? 1 : 0) + (has(self.ratePerSecond) ? 1 : 0) + (has(self.dryRun) ? 1 : 0) + (has(self.publicKey)
                ? 1 : 0) + (has(self.summarize) ? 1 : 0)'
            - fieldPath: .all
              message: must be true for a Drop with no filter, which deletes every dead letter
              rule: self.action != 'Drop' || has(self.filter) || self.all
            - fieldPath: .all
              message: must not be true together with a filter
              rule: '!(self.all && has(self.filter))'
            - fieldPath: .publicKey
              message: is required for a Peek, and only for a Peek. Use kubectl poison peek, which makes the key
              rule: (self.action == 'Peek') == has(self.publicKey)
            - fieldPath: .summarize
              message: is only for a Peek
              rule: self.action == 'Peek' || !self.summarize
            - fieldPath: .action
              message: cannot be Peek with dryRun or ratePerSecond
              rule: self.action != 'Peek' || !(self.dryRun || has(self.ratePerSecond))
            - fieldPath: .limit
              message: must be at most 1000 for a Peek
              rule: self.action != 'Peek' || self.summarize || !has(self.limit) || self.limit <= 1000
            - fieldPath: .to
              message: is required for a Rewind, and only for a Rewind
              rule: (self.action == 'Rewind') == has(self.to)
            - fieldPath: .action
              message: 'cannot be Rewind with filter, all, deadBy, limit or ratePerSecond: it takes every record'
              rule: self.action != 'Rewind' || !(has(self.filter) || self.all || has(self.deadBy) || has(self.limit)
                || has(self.ratePerSecond))
            description: What to do, and to which dead letters. It cannot change.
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
              phase:
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                type: string
                default: Pending
                description: Pending, Running, and then Succeeded or Failed. A finished action never runs again.
              message:
                type: string
                description: What the action has done, or what it is waiting for.
              total:
                type: integer
                description: Messages that were dead when the action began. It touches no others. A Rewind counts
                  records.
              examined:
                type: integer
                description: How many of those it has looked at.
              matched:
                type: integer
                description: How many of those the filter has selected, within the limit.
              processed:
                type: integer
                description: How many of those it has returned, replayed or dropped.
              startedAt:
                type: string
                description: When the action began.
              finishedAt:
                type: string
                description: When it ended.
              result:
                type: string
                description: A Peek's result, sealed to spec.publicKey, in base64. It is removed after five minutes.
              cursor:
                properties:
                  policyUid:
                    description: The policy that the action began on.
                    type: string
                  window:
                    default: 0
                    description: The most messages to hold unacknowledged.
                    type: integer
                  ahead:
                    default: 0
                    description: Messages that were dead at the start and are still in their place.
                    type: integer
                  taken:
                    default: 0
                    description: Messages replayed or dropped, those in doubt included.
                    type: integer
                  rotated:
                    default: 0
                    description: Messages moved to the end of the queue, those in doubt included.
                    type: integer
                  rotating:
                    default: false
                    description: Whether messages that stay are moved to the end, since they are too many to hold.
                    type: boolean
                  takenInDoubt:
                    default: ''
                    description: Keyed fingerprints of the messages that were about to be taken.
                    type: string
                  rotatedInDoubt:
                    default: ''
                    description: Keyed fingerprints of the messages that were about to be moved.
                    type: string
                  held:
                    default: 0
                    description: At most this many other messages come before those in doubt.
                    type: integer
                  kafka:
                    properties:
                      topicId:
                        description: The dead-letter topic that the action began on.
                        type: string
                      stretches:
                        description: What is left to do.
                        items:
                          properties:
                            partition:
                              description: A partition of the dead-letter topic.
                              type: integer
                            next:
                              description: The records before this offset are dealt with, and may be deleted.
                              type: integer
                            cut:
                              description: No record from this offset on is taken.
                              type: integer
                            end:
                              description: The records from this offset on are left in place.
                              type: integer
                          required:
                          - partition
                          - next
                          - cut
                          - end
                          type: object
                        type: array
                      surveyed:
                        default: false
                        description: Whether the stretches are narrowed to what the filter and the limit select.
                        type: boolean
                      deadLetterEnds:
                        description: 'By partition: any copy of a record that is not yet dealt with lies at this
                          offset or after it.'
                        items:
                          type: integer
                        type: array
                      replayEnds:
                        description: The same for the replay topic.
                        items:
                          type: integer
                        type: array
                      stuck:
                        default: 0
                        description: Records that were selected, and are too large for the replay topic.
                        type: integer
                      barrier:
                        type: string
                        description: A record that cannot be moved, and so keeps selected ones behind it in place.
                    required:
                    - topicId
                    - stretches
                    - deadLetterEnds
                    - replayEnds
                    type: object
                    description: On Kafka, offsets take the place of counts and fingerprints.
                  rewindSerial:
                    type: integer
                    description: 'For a Rewind: a partition has gone back once its commits carry this number.'
                required:
                - policyUid
                type: object
                description: Where a Replay, Drop or Rewind carries on after an interruption.
            type: object
            x-kubernetes-validations:
            - fieldPath: .phase
              message: cannot change once the action has finished
              rule: '!(oldSelf.phase in [''Succeeded'', ''Failed'']) || self.phase == oldSelf.phase'
            default:
              observedGeneration: -1
              phase: Pending
            description: How far the action has got.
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
