"""What a benchmark is handed: a folder, a broker, and a way to run contenders in turn."""

import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path

from poisonpolicy.sandbox.rabbitmq import RabbitMQ
from tests.support.programs import RABBITMQ_VERSION
from tests.support.rig import open_rig


class Bench:
    def __init__(self, folder, servers, rounds, scale):
        self.folder = folder
        # An ExitStack that closes when the benchmark ends.
        self.servers = servers
        self.rounds = rounds
        self._scale = scale
        self._runs = count()

    def scaled(self, amount, at_least=1):
        return max(round(amount * self._scale), at_least)

    @cached_property
    def rabbitmq(self):
        return self.servers.enter_context(RabbitMQ(self.folder / "rabbitmq", version=RABBITMQ_VERSION))

    def rig(self):
        """A context manager for one run, with a virtual host of its own."""
        name = f"run-{next(self._runs)}"
        (self.folder / name).mkdir()
        return open_rig(self.rabbitmq, self.folder / name, name)

    def in_turn(self, contenders, measure):
        """Call `measure(contender, round_number)`, and return each contender's results by its name.

        Each round starts with another contender, so that none always follows the same one.
        """
        names = list(contenders)
        results = {name: [] for name in names}
        for number in range(self.rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                results[name].append(measure(contenders[name], number))
        return results


@contextmanager
def open_bench(rounds, scale):
    folder = Path(tempfile.mkdtemp(prefix="poisonpolicy-bench-"))
    try:
        with ExitStack() as servers:
            yield Bench(folder, servers, rounds, scale)
    except Exception:
        print(f"The logs are in {folder}", file=sys.stderr)
        raise
    shutil.rmtree(folder)
