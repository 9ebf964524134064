"""All I/O with the Kubernetes API."""
