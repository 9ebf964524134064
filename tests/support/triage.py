"""Dead letters to order, and the plugin as a user runs it."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from poisonpolicy.api.action import ActionSpec
from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.properties import integer, join, string
from poisonpolicy.sandbox.operator import local_environment

PERSISTENT = {"delivery_mode": b"\2"}
PROGRAMS = Path(sys.executable).parent


def action_spec(**spec):
    given = {name: value for name, value in spec.items() if value is not None}
    return ActionSpec.model_validate({"policy": "orders", "action": "Replay"} | given)


def dead(number, reason="retries-exhausted", error=None, at="2026-05-04T03:02:01.000Z", body=None, **fields):
    """The properties and body of a dead letter as a sidecar files it."""
    marks = {
        "id": f"order-{number}",
        "exchange": "shop",
        "routing-key": "orders.created",
        "reason": reason,
        "error": error or f"HTTP 500: no rate for order {number}",
        "dead-at": at,
    }
    headers = [(f"x-poison-{name}".encode(), string(text.encode())) for name, text in marks.items()]
    properties = join(PERSISTENT | fields, [(b"x-poison-attempts", integer(4)), *headers])
    return properties, b"ok %d" % number if body is None else body


def mixed(numbers, every=3):
    """Those whose number divides by `every` were rejected, and the others ran out of retries."""
    return [dead(it, "retries-exhausted" if it % every else "rejected") for it in numbers]


async def send(link, queue, letters):
    """Straight to `queue`, on a link with confirms."""
    for start in range(0, len(letters), 2000):
        sent = [link.publish(b"", queue.encode(), *letter) for letter in letters[start : start + 2000]]
        assert set(await asyncio.gather(*sent)) == {Receipt.SAFE}, link.error


def fill(rig, letters, queue="orders.dlq"):
    async def work(link):
        await link.enable_confirms()
        await send(link, queue, letters)

    rig.on_link(work)


def empty(rig, queue):
    """Take all that `queue` has, in order, once nothing else holds any."""

    async def work(link):
        while (census := await link.census(queue))[1]:
            await asyncio.sleep(0.05)
        arrivals, taken = asyncio.Queue(), []
        await link.consume(queue, 2000, arrivals.put_nowait)
        for _ in range(census[0]):
            taken.append(await arrivals.get())
            taken[-1].ack()
        return taken

    return rig.on_link(work)


def numbers_in(rig, queue):
    return [int(delivery.body.split()[1]) for delivery in empty(rig, queue)]


@dataclass(frozen=True)
class Plugin:
    """With no kubeconfig it can reach no cluster."""

    kubeconfig: Path | str = os.devnull
    namespace: str | None = None

    def using(self, **changes):
        return replace(self, **changes)

    def start(self, *arguments, **options):
        scope = ["-n", self.namespace] if self.namespace else []
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [PROGRAMS / "kubectl-poison", *scope, *map(str, arguments)],
            env=local_environment() | {"KUBECONFIG": str(self.kubeconfig), "TERM": "xterm"},
            text=True,
            **pipes | options,
        )

    def __call__(self, *arguments, stdin="", code=0):
        with self.start(*arguments) as process:
            stdout, stderr = process.communicate(stdin, timeout=200)
        assert process.returncode == code and "Traceback" not in stderr, stdout + stderr
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options).stdout)
