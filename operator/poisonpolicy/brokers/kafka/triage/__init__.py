"""Peeks, replays, drops and rewinds on Kafka. No call here blocks the event loop."""
