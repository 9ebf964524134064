"""Dapr's sidecar, `daprd`, by itself on loopback, with one RabbitMQ subscription.

At-least-once: a durable quorum queue, manual acks, and a requeue on failure. Payloads are raw, as for any
publisher that is not Dapr, and the message's headers are passed on, as every contender does. Metrics,
tracing and profiling are off, and there is no placement or scheduler service.
"""

import yaml

from poisonpolicy.sandbox.process import LOOPBACK, free_port

# Without this it looks for the address of an outward interface.
ENVIRONMENT = {"DAPR_HOST_IP": LOOPBACK}

_CONFIGURATION = {
    "metrics": {"enabled": False},
    "tracing": {"samplingRate": "0"},
    # The default, mDNS, would announce it on the network. This one only formats a string, and a build
    # that lacks it runs with none.
    "nameResolution": {"component": "nameformat", "configuration": {"format": "{appid}.invalid"}},
}


def command(daprd, folder, url, app_port, shape, lookahead):
    """Writes its files into `folder`."""
    component = {
        "connectionString": url,
        "durable": "true",
        "deletedWhenUnused": "false",
        "autoAck": "false",
        "requeueInFailure": "true",
        "prefetchCount": str(shape.in_flight + lookahead),
        "concurrencyMode": "parallel",
        "exchangeKind": "topic",
        "publishMessagePropertiesToMetadata": "true",
    }
    metadata = [{"name": name, "value": value} for name, value in component.items()]
    subscription = {
        "pubsubname": "orders",
        "topic": "shop",
        "routes": {"default": shape.path},
        "metadata": {
            "queueName": "orders",
            "queueType": shape.queue_type,
            "routingKey": "orders.*",
            "rawPayload": "true",
        },
    }
    resources, config = folder / "dapr-resources", folder / "dapr.yaml"
    resources.mkdir()
    _write(config, "v1alpha1", "Configuration", _CONFIGURATION)
    pubsub = {"type": "pubsub.rabbitmq", "version": "v1", "metadata": metadata}
    _write(resources / "pubsub.yaml", "v1alpha1", "Component", pubsub)
    _write(resources / "subscription.yaml", "v2alpha1", "Subscription", subscription)
    flags = {
        "app-id": "orders",
        "app-port": app_port,
        "app-max-concurrency": shape.in_flight if lookahead else -1,
        "app-channel-address": LOOPBACK,
        "config": config,
        "resources-path": resources,
        "dapr-listen-addresses": LOOPBACK,
        "dapr-http-port": free_port(),
        "dapr-grpc-port": free_port(),
        "dapr-internal-grpc-listen-address": LOOPBACK,
        "dapr-internal-grpc-port": free_port(),
        "enable-metrics": "false",
        "enable-profiling": "false",
    }
    return [daprd, *(f"--{name}={value}" for name, value in flags.items())]


def _write(path, version, kind, spec):
    resource = {"apiVersion": f"dapr.io/{version}", "kind": kind, "metadata": {"name": "orders"}}
    path.write_text(yaml.safe_dump(resource | {"spec": spec}))
