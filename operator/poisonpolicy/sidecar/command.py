"""`poisonpolicy sidecar`."""

import argparse
import asyncio
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Any

import uvloop

from poisonpolicy.sidecar.log import log
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.sidecar.policy import PolicyRunner
from poisonpolicy.sidecar.server import Server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        action="append",
        required=True,
        metavar="DIR",
        help="a folder with the keys of one policy's Secret as files; repeat it for each policy",
    )
    parser.add_argument("--port", type=int, required=True, help="serves /healthz and /metrics")
    parser.add_argument(
        "--host",
        action="append",
        help="the address for --port (default: every address in a Kubernetes pod, and elsewhere 127.0.0.1)",
    )


def run(arguments: argparse.Namespace) -> int:
    hosts = arguments.host or (None if "KUBERNETES_SERVICE_HOST" in os.environ else ["127.0.0.1"])
    gc.freeze()
    uvloop.run(_serve(list(dict.fromkeys(arguments.config)), hosts, arguments.port))
    return 0


async def _serve(folders: list[Path], hosts: list[str] | None, port: int) -> None:
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_give_up)
    pod = Pod(len(folders))
    terminated = asyncio.Event()

    def terminate() -> None:
        pod.stopping.set()
        terminated.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, terminate)
    try:
        server = await asyncio.start_server(Server(pod).serve, hosts, port)
    except OSError as error:
        sys.exit(f"cannot serve /healthz and /metrics on port {port}: {error.strerror}")
    await asyncio.gather(*(PolicyRunner(folder, pod).run() for folder in folders))
    log("drained")
    # The kubelet would restart a sidecar that ended before it was told to.
    await terminated.wait()
    server.close()


def _give_up(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """After an error in a callback, some message may never be settled. A restart hands them all back."""
    if "future" in context and isinstance(context.get("exception"), ConnectionError):
        # A stream that its peer reset after we were done with it.
        return
    loop.default_exception_handler(context)
    if "exception" in context:
        os._exit(1)
