"""The operator program."""
