# A Kafka cluster in the namespace `messaging`, on a listener with TLS and SCRAM.
apiVersion: poisonpolicy.dev/v1alpha1
kind: MessageBroker
metadata:
  name: kafka
spec:
  kafka:
    addresses: ["kafka-bootstrap.messaging.svc:9093"]
    tls: true
    caSecret:
      name: kafka-ca  # with the key ca.crt
    saslMechanism: SCRAM-SHA-512
    credentialsSecret:
      name: kafka-operator  # with the keys username and password
  # Leave this out if every policy is in this resource's namespace.
  access:
    - namespaces: [shop]
      topics: [payments, "shop.*"]
      groups: [ledger, "shop-*"]
