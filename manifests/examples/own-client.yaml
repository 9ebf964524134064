# The app keeps its own AMQP client. The broker dead-letters a message after its sixth failed delivery.
apiVersion: poisonpolicy.dev/v1alpha1
kind: PoisonPolicy
metadata:
  name: invoices
spec:
  broker:
    name: rabbitmq
  queue:
    name: shop.invoices
  maxRetries: 5
