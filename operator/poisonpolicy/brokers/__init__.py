"""All I/O with message brokers."""
