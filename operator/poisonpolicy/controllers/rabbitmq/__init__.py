"""What the controllers do on RabbitMQ alone."""
