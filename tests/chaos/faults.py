"""The faults. Each strikes, lasts a while, and puts back what it broke.

Faults of one lane take turns, and the lanes run side by side, so faults of different lanes overlap.
"""

import math
import random
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

from poisonpolicy.api.settings import PASSWORD_KEY, USERNAME_KEY
from poisonpolicy.brokers.rabbitmq.link import HEARTBEAT_SECONDS
from poisonpolicy.sandbox.process import poll
from poisonpolicy.topology.names import Names
from tests.chaos.stage import SHARED_EXCHANGE, SPECS, VHOST, persistently
from tests.support.management import Vhost
from tests.support.waiting import eventually


@dataclass(frozen=True)
class Fault:
    name: str
    lane: str
    weight: int
    strike: Callable


FAULTS = {}


def fault(lane, weight):
    def register(strike):
        name = strike.__name__.replace("_", "-")
        FAULTS[name] = Fault(name, lane, weight, strike)
        return strike

    return register


def schedule(seed, count, seconds, names):
    """For each lane, its faults and the second when each is due. At least `count`, and one of each kind."""
    chance = random.Random(f"{seed} faults")
    kinds = [FAULTS[name] for name in names]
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


@fault("pods", 30)
def app_killed(stage, chance):
    _sigkill(chance.choice(stage.replicas).app)


@fault("pods", 30)
def sidecar_killed(stage, chance):
    _sigkill(chance.choice(stage.replicas).sidecar)


@fault("pods", 10)
def pod_killed(stage, chance):
    replica = chance.choice(stage.replicas)
    _sigkill(replica.sidecar, replica.app)


@fault("pods", 6)
def rolling_restart(stage, chance):
    for replica in stage.replicas:
        replica.terminate()
        replica.start()


@fault("pods", 10)
def apps_down(stage, chance):
    down = _some(stage.replicas, chance)
    for replica in down:
        replica.app.stop()
    time.sleep(chance.uniform(1, 7))
    for replica in down:
        replica.app.start()


def _some(choices, chance):
    return chance.sample(choices, chance.randint(1, len(choices)))


def _answer_everything_with(verb, stage, chance):
    for replica in _some(stage.replicas, chance):
        replica.mode(verb)
    time.sleep(chance.uniform(1, 3))
    for replica in stage.replicas:
        replica.mode("")


@fault("replies", 10)
def apps_answer_500(stage, chance):
    _answer_everything_with("fail", stage, chance)


@fault("replies", 7)
def apps_answer_503(stage, chance):
    _answer_everything_with("busy=1", stage, chance)


def _cut(proxies):
    for proxy in proxies:
        proxy.cut()


def _all_proxies(stage):
    return [proxy for proxies in stage.proxies for proxy in proxies]


def _stall(proxies, seconds, then_cut=False):
    for proxy in proxies:
        proxy.stall()
    time.sleep(seconds)
    _cut(proxies if then_cut else ())
    for proxy in proxies:
        proxy.resume()


@fault("network", 25)
def connections_cut(stage, chance):
    # Each connection picks its own node, so this can take a sidecar's copies and leave its intake.
    _cut(_some(_all_proxies(stage), chance))


@fault("network", 13)
def connections_stalled(stage, chance):
    _stall(_some(_all_proxies(stage), chance), chance.uniform(0.5, 4))


@fault("network", 12)
def connections_stalled_then_cut(stage, chance):
    _stall(_some(_all_proxies(stage), chance), chance.uniform(0.2, 2), then_cut=True)


@fault("network", 4)
def connections_stalled_past_heartbeat(stage, chance):
    _stall(chance.choice(stage.proxies), 3.2 * HEARTBEAT_SECONDS)


def _kill_nodes(stage, nodes, seconds):
    for node in nodes:
        node.kill()
    time.sleep(seconds)
    for node in nodes:
        node.start(wait=False)
    for node in nodes:
        node.wait_until_ready()
    stage.wait_for_queues()


@fault("broker", 4)
def broker_killed(stage, chance):
    _kill_nodes(stage, stage.nodes, 0)


@fault("broker", 8)
def one_node_killed(stage, chance):
    _kill_nodes(stage, [chance.choice(stage.nodes)], chance.uniform(0, 5))


@fault("broker", 8)
def memory_alarm(stage, chance):
    alarms = chance.choice(stage.nodes).ctl(
        "eval",
        "Usual = vm_memory_monitor:get_vm_memory_high_watermark(),"
        "vm_memory_monitor:set_vm_memory_high_watermark(0.00001),"
        f"timer:sleep({chance.randint(1500, 4000)}), Alarms = rabbit_alarm:get_alarms(),"
        "vm_memory_monitor:set_vm_memory_high_watermark(Usual), Alarms.",
    )
    assert "memory" in alarms, f"no alarm went off: {alarms}"


def _while_dead_letters_are_due(stage, chance):
    """A fault of the dead letters' route tests nothing unless some are sent during it."""
    time.sleep(chance.uniform(1, 2))
    before = stage.ledger.calls["reject"]
    poll(lambda: stage.ledger.calls["reject"] >= before + 2, timeout=10)


def _bindings_of(vhost, queue):
    return [it for it in vhost.api("GET", "queues", VHOST, queue, "bindings") if it["source"]]


@fault("broker", 5)
def dead_letter_queues_missing(stage, chance):
    """Deleting a queue destroys its dead letters, so we first stop new ones and collect the rest."""
    queues = [f"{name}.dlq" for name in SPECS]
    for queue in queues:
        for it in _bindings_of(stage.vhost, queue):
            stage.vhost.api("DELETE", "bindings", VHOST, "e", it["source"], "q", queue, it["properties_key"])
    eventually(
        lambda: not any(_bindings_of(Vhost(node, VHOST), queue) for node in stage.nodes for queue in queues)
    )
    # A copy that was routed earlier is now either in its queue, or will never be confirmed to its sidecar.
    _cut(_all_proxies(stage))
    stage.collect_dead_letters()
    for queue in queues:
        stage.vhost.delete("queues", queue)
    _while_dead_letters_are_due(stage, chance)
    stage.repair()
    stage.flush()


@fault("broker", 6)
def dead_letter_queues_full(stage, chance):
    limit = {"pattern": r"\.dlq$", "apply-to": "queues", "definition": {"max-length": 0}}
    persistently(lambda: stage.vhost.put("policies", "full", **limit))
    _while_dead_letters_are_due(stage, chance)
    stage.vhost.delete("policies", "full")


@fault("broker", 6)
def dead_letter_exchanges_missing(stage, chance):
    """The private exchanges, which also carry every retry and suspect, and the shared one."""
    for exchange in (*(Names(name).exchange for name in SPECS), SHARED_EXCHANGE):
        stage.vhost.delete("exchanges", exchange)
    _while_dead_letters_are_due(stage, chance)
    stage.repair()


@fault("broker", 6)
def credentials_rotated(stage, chance):
    """The old passwords stop working at once, and the new ones reach the pods late and one pod at a time."""
    for secret in stage.rig.secrets.values():
        username, password = secret[USERNAME_KEY].decode(), chance.randbytes(16).hex()
        stage.vhost.api("PUT", "users", username, body={"password": password, "tags": ""})
        secret[PASSWORD_KEY] = password.encode()
    for proxies in _some(stage.proxies, chance):
        _cut(proxies)
    for replica in stage.replicas:
        time.sleep(chance.uniform(0.2, 1.5))
        for policy, secret in stage.rig.secrets.items():
            replica.mount(policy, secret)
