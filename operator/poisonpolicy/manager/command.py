"""`poisonpolicy operator`: the controllers and the webhook. If any part fails, the process ends."""

import argparse
import asyncio
import logging
import os
import signal

from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from poisonpolicy.controllers.writers import Writers
from poisonpolicy.kube.resources import Resources
from poisonpolicy.manager import health
from poisonpolicy.webhook import service as webhook

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--namespace", required=True, help="the namespace that the operator is installed in")
    add("--sidecar-image", required=True, metavar="IMAGE", help="the image to inject")
    add("--webhook-host", default="127.0.0.1", metavar="HOST", help="the address that both ports bind")
    add("--webhook-port", type=int, default=9443, metavar="N", help="the port of the admission webhook")
    add(
        "--webhook-name",
        action="append",
        metavar="NAME",
        help=f"a name for the webhook's certificate; repeatable (default: the Service {webhook.SERVICE})",
    )
    add("--health-port", type=int, default=8081, metavar="N", help="the port of /healthz, /readyz, /metrics")


def run(arguments: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    logging.getLogger("kopf").setLevel(logging.WARNING)
    # Its failures reach us as exceptions, and become conditions.
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    code = 0
    try:
        asyncio.run(_operate(arguments))
    except* config.ConfigException as errors:
        log.error("No access to Kubernetes. Set KUBECONFIG, or run in a pod: %s", errors.exceptions[0])
        code = 1
    except* OSError as errors:
        log.error("%s", errors.exceptions[0])
        code = 1
    return code


async def _operate(arguments: argparse.Namespace) -> None:
    stopping, admitting = asyncio.Event(), asyncio.Event()

    def take_signals() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    take_signals()
    async with ApiClient(await _configuration()) as api_client, asyncio.TaskGroup() as group:
        resources = Resources(api_client)
        parts = [
            health.serve(arguments.webhook_host, arguments.health_port, [admitting, resources.loaded]),
            webhook.serve(
                api_client,
                namespace=arguments.namespace,
                host=arguments.webhook_host,
                port=arguments.webhook_port,
                names=arguments.webhook_name,
                sidecar_image=arguments.sidecar_image,
                ready=admitting,
            ),
            resources.follow(on_watching=take_signals),
            Writers(resources, arguments.namespace).run(),
        ]
        tasks = [group.create_task(part) for part in parts]
        await stopping.wait()
        for task in tasks:
            task.cancel()


async def _configuration() -> Configuration:
    """Never ~/.kube/config by itself: an operator started by mistake must not take over someone's cluster."""
    configuration = Configuration()
    if path := os.environ.get("KUBECONFIG"):
        await config.load_kube_config(path, client_configuration=configuration, persist_config=False)  # type: ignore[no-untyped-call]
    else:
        config.load_incluster_config(client_configuration=configuration)  # type: ignore[no-untyped-call]
    return configuration
