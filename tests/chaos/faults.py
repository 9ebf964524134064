"""The faults. Each strikes, lasts a while, and puts back what it broke.

Faults of one lane take turns, and the lanes run side by side, so faults of different lanes overlap.
"""

import math
import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from poisonpolicy.sandbox.process import poll
from tests.support.waiting import eventually

LONGEST_OUTAGE_SECONDS = 3


@dataclass(frozen=True)
class Fault:
    name: str
    lane: str
    weight: int
    strike: Callable


class Faults(dict):
    """By name."""

    def add(self, lane, weight):
        def register(strike):
            name = strike.__name__.replace("_", "-")
            self[name] = Fault(name, lane, weight, strike)
            return strike

        return register


ON_ANY_BROKER = Faults()


def schedule(seed, count, seconds, kinds):
    """For each lane, its faults and the second when each is due. At least `count`, and one of each kind."""
    chance = random.Random(f"{seed} faults")
    total = sum(kind.weight for kind in kinds)
    lanes = {}
    for kind in kinds:
        lanes.setdefault(kind.lane, []).extend([kind] * math.ceil(count * kind.weight / total))
    for lane, faults in lanes.items():
        chance.shuffle(faults)
        slot = seconds / len(faults)
        lanes[lane] = [((index + chance.uniform(0, 0.8)) * slot, it) for index, it in enumerate(faults)]
    return lanes


def _sigkill(*containers):
    starts = [container.starts for container in containers]
    for container in containers:
        container.signal(signal.SIGKILL)
    eventually(lambda: all(it.starts > before for it, before in zip(containers, starts, strict=True)))


@ON_ANY_BROKER.add("pods", 30)
def app_killed(stage, chance):
    _sigkill(chance.choice(stage.replicas).app)


@ON_ANY_BROKER.add("pods", 30)
def sidecar_killed(stage, chance):
    _sigkill(chance.choice(stage.replicas).sidecar)


@ON_ANY_BROKER.add("pods", 10)
def pod_killed(stage, chance):
    replica = chance.choice(stage.replicas)
    _sigkill(replica.sidecar, replica.app)


@ON_ANY_BROKER.add("pods", 6)
def rolling_restart(stage, chance):
    for replica in stage.replicas:
        replica.terminate()
        replica.start()


@ON_ANY_BROKER.add("pods", 10)
def apps_down(stage, chance):
    down = some(stage.replicas, chance)
    for replica in down:
        replica.app.stop()
    time.sleep(chance.uniform(1, 7))
    for replica in down:
        replica.app.start()


def some(choices, chance):
    return chance.sample(choices, chance.randint(1, len(choices)))


def _answer_everything_with(verb, stage, chance):
    seconds = chance.uniform(1, LONGEST_OUTAGE_SECONDS)
    # The apps end it themselves, so that a loaded machine cannot stretch it.
    until = time.time() + seconds
    for replica in some(stage.replicas, chance):
        replica.mode(f"{verb} {until}")
    time.sleep(seconds)
    for replica in stage.replicas:
        replica.mode("")


@ON_ANY_BROKER.add("replies", 10)
def apps_answer_500(stage, chance):
    _answer_everything_with("fail", stage, chance)


@ON_ANY_BROKER.add("replies", 7)
def apps_answer_503(stage, chance):
    _answer_everything_with("busy=1", stage, chance)


def _kill_nodes(stage, nodes, seconds):
    for node in nodes:
        node.kill()
    time.sleep(seconds)
    for node in nodes:
        node.start(wait=False)
    for node in nodes:
        node.wait_until_ready()
    stage.wait_for_broker()


@ON_ANY_BROKER.add("broker", 4)
def broker_killed(stage, chance):
    _kill_nodes(stage, stage.nodes, 0)


@ON_ANY_BROKER.add("broker", 8)
def one_node_killed(stage, chance):
    _kill_nodes(stage, [chance.choice(stage.nodes)], chance.uniform(0, 5))


def while_dead_letters_are_due(stage, chance):
    """A fault of the dead letters' route tests nothing unless some are sent during it."""
    time.sleep(chance.uniform(1, 2))
    before = stage.ledger.calls["reject"]
    poll(lambda: stage.ledger.calls["reject"] >= before + 2, timeout=10)
