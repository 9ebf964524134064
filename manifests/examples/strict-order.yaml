# Ledger entries are handled one at a time, in order. This app answers 409 to an entry that it already has.
apiVersion: poisonpolicy.dev/v1alpha1
kind: PoisonPolicy
metadata:
  name: ledger
spec:
  broker:
    name: rabbitmq
  queue:
    name: shop.ledger
    bindings:
      - exchange: shop
        routingKey: "payment.#"
  consumer:
    port: 8080
    ordering: Strict
    backoff: [500ms, 5s]
    statuses:
      done: [409]
