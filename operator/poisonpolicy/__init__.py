"""A Kubernetes operator and sidecar for queue topology and poison messages."""

# Not read from the package's metadata, whose import would cost each sidecar a megabyte.
__version__ = "0.1.2"
