"""Feeding an app from RabbitMQ. A message goes from `intake`, past the app and the judge, to `filing`."""
