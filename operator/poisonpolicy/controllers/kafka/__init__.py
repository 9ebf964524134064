"""What the controllers do on Kafka alone. It is imported once a MessageBroker asks for Kafka."""
