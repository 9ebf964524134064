"""The programs that take messages from the queue `orders` to an app.

A contender is a function of a rig, a route and a shape, called while the queue is still empty. It returns a
`Forwarder`, not yet started.
"""

import os
import sys
import urllib.request
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from benchmarks.support import dapr
from benchmarks.support.nginx import LOG_NAME, NUMBER_DIGITS
from poisonpolicy.api.settings import CA_KEY, SETTINGS_KEY, Settings
from poisonpolicy.sandbox.process import LOOPBACK
from poisonpolicy.sidecar.rabbitmq.lookahead import MOST_LOOKAHEAD
from tests.support.replica import Container

DAPRD_VARIABLE = "POISONPOLICY_BENCH_DAPRD"


@dataclass(frozen=True)
class Route:
    app_port: int
    broker_port: int
    # Where it is set, the broker's port speaks TLS.
    ca_file: Path | None = None

    def url(self, rig):
        scheme, query = ("amqps", f"?cafile={self.ca_file}") if self.ca_file else ("amqp", "")
        login = f"{rig.rabbitmq.username}:{rig.rabbitmq.password}"
        return f"{scheme}://{login}@{LOOPBACK}:{self.broker_port}/{rig.vhost.name}{query}"


@dataclass(frozen=True)
class Forwarder:
    container: Container
    metrics_port: int | None = None

    def scrape(self):
        if self.metrics_port:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.metrics_port}/metrics", timeout=30) as reply:
                reply.read()


def sidecar(rig, route, _shape):
    replica = rig.replica(addresses=((LOOPBACK, route.broker_port),))
    replica.app_port = route.app_port
    for policy, secret in rig.secrets.items():
        replica.mount(policy, _with_tls(secret, route.ca_file) if route.ca_file else secret)
    return Forwarder(replica.sidecar, replica.port)


def _with_tls(secret, ca_file):
    settings = Settings.from_json(secret[SETTINGS_KEY])
    settings = replace(settings, broker=replace(settings.broker, tls=True))
    return secret | {SETTINGS_KEY: settings.to_json().encode(), CA_KEY: ca_file.read_bytes()}


def consumer_command(module, rig, route, in_flight, *options):
    program = [sys.executable, "-m", f"benchmarks.support.{module}"]
    return [*program, "--url", route.url(rig), "--in-flight", str(in_flight), *options]


def _posting(module, rig, route, shape, *options):
    options += ("--app-port", str(route.app_port), "--path", shape.path)
    options += ("--envelope",) if shape.protocol == "Dapr" else ()
    command = consumer_command(module, rig, route, shape.in_flight, *options)
    return Forwarder(Container(module, command, rig.folder))


def plain(rig, route, shape):
    return _posting("plain_consumer", rig, route, shape)


def plain_on_uvloop(rig, route, shape):
    return _posting("plain_consumer", rig, route, shape, "--uvloop")


def faststream(rig, route, shape):
    return _posting("faststream_consumer", rig, route, shape)


def daprd(rig, route, shape, lookahead=0):
    # It insists on declaring the queue, and with no arguments but the type.
    rig.vhost.delete("queues", "orders")
    rig.vhost.declare("orders", shape.queue_type)
    rig.vhost.bind("shop", "orders.*", "orders")
    program = os.environ[DAPRD_VARIABLE]
    command = dapr.command(program, rig.folder, route.url(rig), route.app_port, shape, lookahead)
    return Forwarder(Container("daprd", command, rig.folder, dapr.ENVIRONMENT))


def only_acks(rig, route, shape):
    options = ("--log", rig.folder / LOG_NAME, "--digits", str(NUMBER_DIGITS))
    command = consumer_command("acking_consumer", rig, route, shape.in_flight + MOST_LOOKAHEAD, *options)
    return Forwarder(Container("only-acks", command, rig.folder))


SIDECAR, PLAIN, ONLY_ACKS = "Sidecar", "aio-pika and aiohttp", "Only acks"
MAIN_CONTENDERS = {SIDECAR: sidecar, PLAIN: plain}


def with_peers():
    """The sidecar and all that a user might pick instead. Says so where one is left out."""
    contenders = MAIN_CONTENDERS | {"aio-pika on uvloop": plain_on_uvloop, "FastStream": faststream}
    if os.environ.get(DAPRD_VARIABLE):
        return contenders | {"Dapr": daprd, "Dapr, fetching ahead": partial(daprd, lookahead=MOST_LOOKAHEAD)}
    print(f"\nDapr is left out: set {DAPRD_VARIABLE} to the path of a daprd.")
    return contenders
