"""The faults that are particular to RabbitMQ."""

import time

from poisonpolicy.api.settings import PASSWORD_KEY, USERNAME_KEY
from poisonpolicy.brokers.rabbitmq.link import HEARTBEAT_SECONDS
from poisonpolicy.topology.names import Names
from tests.chaos.faults import ON_ANY_BROKER, Faults, some, while_dead_letters_are_due
from tests.chaos.rabbitmq_stage import SHARED_EXCHANGE, VHOST, persistently
from tests.support.management import Vhost
from tests.support.waiting import eventually

FAULTS = Faults(ON_ANY_BROKER)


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


@FAULTS.add("network", 25)
def connections_cut(stage, chance):
    # Each connection picks its own node, so this can take a sidecar's copies and leave its intake.
    _cut(some(_all_proxies(stage), chance))


@FAULTS.add("network", 13)
def connections_stalled(stage, chance):
    _stall(some(_all_proxies(stage), chance), chance.uniform(0.5, 4))


@FAULTS.add("network", 12)
def connections_stalled_then_cut(stage, chance):
    _stall(some(_all_proxies(stage), chance), chance.uniform(0.2, 2), then_cut=True)


@FAULTS.add("network", 4)
def connections_stalled_past_heartbeat(stage, chance):
    _stall(chance.choice(stage.proxies), 3.2 * HEARTBEAT_SECONDS)


@FAULTS.add("broker", 8)
def memory_alarm(stage, chance):
    alarms = chance.choice(stage.nodes).ctl(
        "eval",
        "Usual = vm_memory_monitor:get_vm_memory_high_watermark(),"
        "vm_memory_monitor:set_vm_memory_high_watermark(0.00001),"
        f"timer:sleep({chance.randint(1500, 4000)}), Alarms = rabbit_alarm:get_alarms(),"
        "vm_memory_monitor:set_vm_memory_high_watermark(Usual), Alarms.",
    )
    assert "memory" in alarms, f"no alarm went off: {alarms}"


def _bindings_of(vhost, queue):
    return [it for it in vhost.api("GET", "queues", VHOST, queue, "bindings") if it["source"]]


@FAULTS.add("broker", 5)
def dead_letter_queues_missing(stage, chance):
    """Deleting a queue destroys its dead letters, so we first stop new ones and collect the rest."""
    queues = [f"{name}.dlq" for name in stage.policies]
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
    while_dead_letters_are_due(stage, chance)
    stage.repair()
    stage.flush()


@FAULTS.add("broker", 6)
def dead_letter_queues_full(stage, chance):
    limit = {"pattern": r"\.dlq$", "apply-to": "queues", "definition": {"max-length": 0}}
    persistently(lambda: stage.vhost.put("policies", "full", **limit))
    while_dead_letters_are_due(stage, chance)
    stage.vhost.delete("policies", "full")


@FAULTS.add("broker", 6)
def dead_letter_exchanges_missing(stage, chance):
    """The private exchanges, which also carry every retry and suspect, and the shared one."""
    for exchange in (*(Names(name).exchange for name in stage.policies), SHARED_EXCHANGE):
        stage.vhost.delete("exchanges", exchange)
    while_dead_letters_are_due(stage, chance)
    stage.repair()


@FAULTS.add("broker", 6)
def credentials_rotated(stage, chance):
    """The old passwords stop working at once, and the new ones reach the pods late and one pod at a time."""
    for secret in stage.rig.secrets.values():
        username, password = secret[USERNAME_KEY].decode(), chance.randbytes(16).hex()
        stage.vhost.api("PUT", "users", username, body={"password": password, "tags": ""})
        secret[PASSWORD_KEY] = password.encode()
    for proxies in some(stage.proxies, chance):
        _cut(proxies)
    for replica in stage.replicas:
        time.sleep(chance.uniform(0.2, 1.5))
        for policy, secret in stage.rig.secrets.items():
            replica.mount(policy, secret)
