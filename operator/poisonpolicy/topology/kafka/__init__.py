"""The topics of a policy on Kafka, and whose they are. Pure."""
