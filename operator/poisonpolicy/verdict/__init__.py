"""The one place that decides a message's fate. Pure: no I/O, clock or randomness."""
