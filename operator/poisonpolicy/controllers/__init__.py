"""The loops that keep brokers and status in line with the resources."""
