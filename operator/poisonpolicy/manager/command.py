"""`poisonpolicy operator`: the controllers and the webhook. If any part fails, the process ends."""

import argparse
import asyncio
import logging
import os
import re
import secrets
import signal
import socket
from urllib.request import getproxies

from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration
from prometheus_client import Gauge

from poisonpolicy.controllers.writers import Writers
from poisonpolicy.kube.lease import Lease, Timing
from poisonpolicy.kube.resources import Resources
from poisonpolicy.manager import health, runtime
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
    add(
        "--watch-namespace",
        action="append",
        type=_namespace,
        metavar="NAME",
        help="work only in this namespace; repeatable (default: in all)",
    )
    add(
        "--identity",
        default=f"{socket.gethostname()}-{secrets.token_hex(4)}",
        metavar="NAME",
        help="this replica's name in the Lease, which no other may share (default: a random one)",
    )
    add(
        "--drain-seconds",
        type=float,
        default=0,
        metavar="N",
        help="how long to go on admitting pods after SIGTERM, while the Service drops this replica",
    )


def _namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise argparse.ArgumentTypeError(f"{name!r} is not the name of one namespace")
    return name


def run(arguments: argparse.Namespace) -> int:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s %(message)s")
    logging.getLogger("kopf").setLevel(logging.WARNING)
    # Its failures reach us as exceptions, and become conditions.
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    code = 0
    try:
        runtime.run(_operate(arguments))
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
        resources = Resources(api_client, arguments.watch_namespace)
        lease = Lease(api_client, arguments.namespace, arguments.identity, Timing())
        Gauge("poisonpolicy_leader", "Whether this replica writes").set_function(lambda: lease.leading)

        async def write() -> None:
            # Our watch may be behind the last leader's writes, and a finished action must not run again.
            await resources.relist()
            await Writers(resources, arguments.namespace).run()

        async def lead() -> None:
            # A replica that cannot read the resources must not take the Lease from one that can.
            await resources.loaded.wait()
            await lease.lead(write, abort=lambda: os._exit(1))

        parts = [
            health.serve(arguments.webhook_host, arguments.health_port, [admitting, resources.loaded]),
            runtime.in_own_thread(lambda: _admit(arguments, admitting, stopping)),
            resources.follow(on_watching=take_signals),
        ]
        tasks = [group.create_task(part) for part in parts]
        leading = group.create_task(lead())
        await stopping.wait()
        leading.cancel()
        await asyncio.gather(asyncio.wait([leading]), asyncio.sleep(arguments.drain_seconds))
        for task in tasks:
            task.cancel()


async def _admit(arguments: argparse.Namespace, ready: asyncio.Event, stopping: asyncio.Event) -> None:
    """Both events cross threads, so they may be read but not awaited."""
    async with ApiClient(await _configuration()) as api_client:
        await webhook.serve(
            api_client,
            namespace=arguments.namespace,
            host=arguments.webhook_host,
            port=arguments.webhook_port,
            names=arguments.webhook_name,
            sidecar_image=arguments.sidecar_image,
            ready=ready,
            is_stopping=stopping.is_set,
        )


async def _configuration() -> Configuration:
    """Never ~/.kube/config by itself: an operator started by mistake must not take over someone's cluster."""
    # Told to trust the environment, aiohttp searches it for a proxy at every request, in a thread.
    configuration = Configuration(client_session_kwargs={"trust_env": bool(getproxies())})
    if path := os.environ.get("KUBECONFIG"):
        await config.load_kube_config(path, client_configuration=configuration, persist_config=False)  # type: ignore[no-untyped-call]
    else:
        config.load_incluster_config(client_configuration=configuration)  # type: ignore[no-untyped-call]
    return configuration
