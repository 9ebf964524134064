"""A Kubernetes operator and sidecar for queue topology and poison messages."""
