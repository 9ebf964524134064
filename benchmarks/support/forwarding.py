"""One run of one contender: a filled queue, drained into nginx."""

import asyncio
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.support.nginx import NUMBER_DIGITS, open_nginx
from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.properties import join, string
from tests.support.waiting import eventually

CPU, RATE, RSS = "CPU µs a message", "Messages a second", "Peak RSS MiB"
_SCRAPE_SECONDS = 1
_BATCH_BYTES = 1024 * 1024
LONGEST_RUN_SECONDS = 600


@dataclass(frozen=True)
class Shape:
    messages: int = 20_000
    body_bytes: int = 1024
    headers: int = 4
    in_flight: int = 32
    queue_type: str = "quorum"
    protocol: str = "CloudEvents"
    ordering: str = "None"
    tls: bool = False
    # One message in `odd_every` is of this kind, which nginx acts on.
    odd_kind: str = "usual"
    odd_every: int = 1

    @property
    def path(self):
        return "/whole" if self.body_bytes > 16 * 1024 else "/"

    def apply(self, rig, name="orders"):
        rig.policy(
            name,
            queue={"type": self.queue_type},
            concurrency=self.in_flight,
            path=self.path,
            protocol=self.protocol,
            ordering=self.ordering,
        )

    def properties(self, number):
        digits = b"%0*d" % (NUMBER_DIGITS, number)
        kind = "usual" if number % self.odd_every else self.odd_kind
        headers = {b"number": digits, b"kind": kind.encode()}
        headers |= {b"extra-%d" % index: b"some-value-%d" % index for index in range(self.headers - 2)}
        fields = {"content_type": b"text/plain", "delivery_mode": b"\2", "message_id": digits}
        return join(fields, [(name, string(value)) for name, value in headers.items()])

    def publish(self, rig, numbers, policy="orders"):
        body, key = b"x" * self.body_bytes, f"{policy}.created".encode()
        step = min(max(_BATCH_BYTES // self.body_bytes, 1), 1000)

        async def work(link):
            await link.enable_confirms()
            for start in range(0, len(numbers), step):
                batch = numbers[start : start + step]
                sent = [link.publish(b"shop", key, self.properties(it), body) for it in batch]
                assert set(await asyncio.gather(*sent)) == {Receipt.SAFE}, link.error

        rig.on_link(work)


def cpu_seconds(pid):
    """User and system time of all its threads. The id is what clock_getcpuclockid gives on Linux."""
    return time.clock_gettime(~pid << 3 | 2)


def rss_mib(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


@contextmanager
def cpu_meter(*pids):
    """Yield a list, which afterwards holds the CPU seconds of each process."""
    spent = [cpu_seconds(pid) for pid in pids]
    yield spent
    spent[:] = [cpu_seconds(pid) - before for pid, before in zip(pids, spent, strict=True)]


def peak_rss_mib(pid):
    return rss_mib(pid, "VmHWM")


@contextmanager
def running(forwarder):
    """Yields its process id."""
    forwarder.container.start()
    try:
        yield forwarder.container.process.pid
        assert forwarder.container.starts == 1, f"it died: see {forwarder.container.log}"
    finally:
        forwarder.container.stop()


def wait_for_all(nginx, numbers):
    """Returns when each was handled, by its number. Raises unless every one was."""
    eventually(lambda: nginx.done >= len(numbers), timeout=LONGEST_RUN_SECONDS)
    return eventually(lambda: (done_at := nginx.done_at()).keys() == set(numbers) and done_at)


def drain(forwarder, nginx, numbers):
    """CPU and rate are those of the middle four fifths, which leaves out the start and the last retries."""
    with running(forwarder) as pid:
        scraped_at = 0

        def reading_at(count):
            nonlocal scraped_at
            if nginx.done and time.monotonic() - scraped_at > _SCRAPE_SECONDS:
                scraped_at = time.monotonic()
                forwarder.scrape()
            return (done := nginx.done) >= count and (done, cpu_seconds(pid), time.monotonic())

        first, last = (
            eventually(lambda share=share: reading_at(share * len(numbers)), LONGEST_RUN_SECONDS, 0.005)
            for share in (0.1, 0.9)
        )
        wait_for_all(nginx, numbers)
        rss = peak_rss_mib(pid)
    done, cpu, seconds = (after - before for before, after in zip(first, last, strict=True))
    assert done, "the run was too short to measure: raise --scale"
    return {CPU: cpu / done * 1e6, RATE: done / seconds, RSS: rss}


@contextmanager
def staged(bench, contender, shape):
    """Yields a rig with an empty queue, nginx, and the contender between them, not yet started."""
    with bench.rig() as rig, open_nginx(rig.folder) as nginx:
        shape.apply(rig)
        yield rig, nginx, contender(rig, bench.route(nginx.port, shape.tls), shape)


def forward(bench, contender, shape):
    numbers = range(bench.scaled(shape.messages, at_least=200))
    with staged(bench, contender, shape) as (rig, nginx, forwarder):
        shape.publish(rig, numbers)
        with cpu_meter(rig.rabbitmq.pid) as spent:
            result = drain(forwarder, nginx, numbers)
        return result | {"The broker's CPU µs": spent[0] / len(numbers) * 1e6}
