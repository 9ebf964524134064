"""Kafka, through confluent-kafka. A sidecar with no Kafka policy imports nothing from here."""
