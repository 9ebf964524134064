"""What a benchmark is handed: a folder, a broker, and a way to run contenders in turn."""

import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path

from benchmarks.support.contenders import Route
from poisonpolicy.sandbox.process import LOOPBACK, free_port
from poisonpolicy.sandbox.rabbitmq import RabbitMQ
from tests.support.authority import Authority
from tests.support.programs import RABBITMQ_VERSION
from tests.support.rig import open_rig


class Bench:
    def __init__(self, folder, servers, rounds, scale, chart):
        self.folder = folder
        # An ExitStack that closes when the benchmark ends.
        self.servers = servers
        self.rounds = rounds
        # The file for the chart, if one is wanted.
        self.chart = chart
        self._scale = scale
        self._tls_port = free_port()
        self._runs = count()

    def scaled(self, amount, at_least=1):
        return max(round(amount * self._scale), at_least)

    @cached_property
    def rabbitmq(self):
        Authority().write_server_files(self.folder)
        config = [
            f"listeners.ssl.default = {LOOPBACK}:{self._tls_port}",
            f"ssl_options.certfile = {self.folder}/tls.crt",
            f"ssl_options.keyfile = {self.folder}/tls.key",
        ]
        server = RabbitMQ(self.folder / "rabbitmq", version=RABBITMQ_VERSION, config=config)
        return self.servers.enter_context(server)

    def route(self, app_port, tls=False):
        if tls:
            return Route(app_port, self._tls_port, self.folder / "ca.crt")
        return Route(app_port, self.rabbitmq.amqp_port)

    def rig(self):
        """A context manager for one run, with a virtual host of its own."""
        name = f"run-{next(self._runs)}"
        (self.folder / name).mkdir()
        return open_rig(self.rabbitmq, self.folder / name, name)

    def in_turn(self, contenders, measure):
        """Call `measure(contender, round_number)`, and return each contender's results by its name.

        Each round starts with another contender, so that none always runs first.
        """
        names = list(contenders)
        results = {name: [] for name in names}
        for number in range(self.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                results[name].append(measure(contenders[name], number))
        return results


@contextmanager
def open_bench(rounds, scale, chart=None):
    folder = Path(tempfile.mkdtemp(prefix="poisonpolicy-bench-"))
    try:
        with ExitStack() as servers:
            yield Bench(folder, servers, rounds, scale, chart)
    except Exception:
        print(f"The logs are in {folder}", file=sys.stderr)
        raise
    shutil.rmtree(folder)
