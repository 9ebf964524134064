# The group `ledger` reads payments. Each account's stay in order, and one that fails holds up no other.
apiVersion: poisonpolicy.dev/v1alpha1
kind: PoisonPolicy
metadata:
  name: payments
spec:
  broker:
    name: kafka
  topic:
    name: payments
    group: ledger
    partitions: 12
    config:
      retention.ms: 604800000
  consumer:
    port: 8080
    path: /payments
    concurrency: 32
    ordering: Key
    orderingKey:
      keyField: account  # of a key such as {"account": "7", "signature": "..."}
    credentialsSecret:
      name: kafka-ledger  # the sidecar's own user, with the keys username and password
