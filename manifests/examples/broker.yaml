# A RabbitMQ cluster named `rabbitmq` in the namespace `messaging`, as RabbitMQ's cluster operator makes it.
apiVersion: poisonpolicy.dev/v1alpha1
kind: MessageBroker
metadata:
  name: rabbitmq
spec:
  rabbitmq:
    addresses: ["rabbitmq.messaging.svc:5672"]
    managementUrl: http://rabbitmq.messaging.svc:15672
    credentialsSecret:
      name: rabbitmq-default-user  # in this resource's namespace, with the keys username and password
  # Leave this out if every policy is in this resource's namespace.
  access:
    - namespaces: [shop]
      queues: [orders, "shop.*"]
      exchanges: [shop]
      deadLetterExchanges: [shop.dlx]
