"""The programs that take messages from the queue `orders` to an app.

A contender is a function of a rig, the app's port and a shape. It returns a `Forwarder`, not yet started.
"""

import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.support.replica import Container


@dataclass(frozen=True)
class Forwarder:
    container: Container
    metrics_port: int | None = None

    def scrape(self):
        if self.metrics_port:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics", timeout=30) as reply:
                reply.read()


def sidecar(rig, app_port, _shape):
    replica = rig.replica()
    replica.app_port = app_port
    for policy, secret in rig.secrets.items():
        replica.mount(policy, secret)
    return Forwarder(replica.sidecar, replica.port)


def plain_command(rig, app_port, *options):
    script, url = Path(__file__).with_name("plain_consumer.py"), rig.rabbitmq.amqp_url + rig.vhost.name
    return [sys.executable, script, "--url", url, "--app-port", str(app_port), *options]


def plain(rig, app_port, shape, *options):
    options += ("--in-flight", str(shape.in_flight), "--path", shape.path)
    options += ("--envelope",) if shape.protocol == "Dapr" else ()
    return Forwarder(Container("plain", plain_command(rig, app_port, *options), rig.folder))


def plain_on_uvloop(rig, app_port, shape):
    return plain(rig, app_port, shape, "--uvloop")


SIDECAR, PLAIN = "Sidecar", "aio-pika and aiohttp"
MAIN_CONTENDERS = {SIDECAR: sidecar, PLAIN: plain}
CONTENDERS = MAIN_CONTENDERS | {f"{PLAIN}, on uvloop": plain_on_uvloop}
