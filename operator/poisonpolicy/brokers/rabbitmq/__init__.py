"""RabbitMQ: its topology, its counts and its messages."""
