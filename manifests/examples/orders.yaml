# A sidecar posts each order to the app, retries failures with backoff, and isolates crashes.
apiVersion: poisonpolicy.dev/v1alpha1
kind: PoisonPolicy
metadata:
  name: orders
spec:
  broker:
    name: rabbitmq
  queue:
    bindings:
      - exchange: shop
        routingKey: "order.*"
  maxRetries: 3
  deadLetter:
    exchange: shop.dlx  # optional: queues bound to it see each dead letter too
  consumer:
    port: 8080
    path: /orders
    concurrency: 10
    timeout: 30s
    backoff: [1s, 10s, 1m]
