"""The sidecar on Kafka. A record goes from `fetching` through its `window` and `dispatch` to `filing`."""
