"""The faults that are particular to Kafka."""

import os
import signal
import time

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from poisonpolicy.api.durations import parse_duration
from tests.chaos.faults import ON_ANY_BROKER, Faults, some, while_dead_letters_are_due
from tests.chaos.kafka_stage import COMPACTED, IN_TRANSACTIONS, Transactions
from tests.support.kafka_rig import patiently
from tests.support.waiting import eventually

FAULTS = Faults(ON_ANY_BROKER)


def _own_bodies(verb, policy, count, chance):
    """Apart from the traffic's, whose numbers have no letter."""
    batch = chance.randbytes(4).hex()
    return [f"{verb} {policy}-x{batch}x{number}" for number in range(count)]


@FAULTS.add("pods", 16)
def sidecar_frozen_past_its_session(stage, chance):
    """It wakes with records in hand that another member has taken over."""
    sidecar = chance.choice(stage.replicas).sidecar
    sidecar.signal(signal.SIGSTOP)
    time.sleep(parse_duration(stage.rig.session_timeout) / 1000 + chance.uniform(1, 4))
    sidecar.signal(signal.SIGCONT)


@FAULTS.add("pods", 12)
def members_leave_and_join(stage, chance):
    leaving = chance.sample(stage.replicas, chance.randint(1, 2))
    for replica in leaving:
        replica.terminate()
    for replica in leaving:
        time.sleep(chance.uniform(0.5, 2))
        replica.start()


@FAULTS.add("pods", 4)
def compacted_while_apps_are_down(stage, chance):
    """Records vanish ahead of the group: some that are waiting for a retry, and some that it has not read."""
    producer, key = stage.rig.producer(), chance.randbytes(4).hex()
    topic = stage.rig.names(COMPACTED).topic

    def overwrite(verb, count):
        bodies = [f"{body}/0" for body in _own_bodies(verb, COMPACTED, count, chance)]
        return stage.produce(producer, COMPACTED, bodies, key)

    written = overwrite("flaky=2", 3)
    time.sleep(0.3)
    for replica in stage.replicas:
        replica.app.stop()
    written += overwrite("ok", 50)

    def gone():
        # A segment is closed by the next write, and only closed ones are compacted.
        overwrite("ok", 1)
        return not set(written) & {record.value().decode() for record in stage.rig.read(topic)}

    eventually(gone, timeout=180, interval=1)
    stage.ledger.compacted(written)
    for replica in stage.replicas:
        replica.app.start()


@FAULTS.add("log", 30)
def transaction_aborted(stage, chance):
    """While it is open, it holds back all that is committed behind it."""
    transactions = Transactions(stage, "aborted")
    bodies = _own_bodies("ok", IN_TRANSACTIONS, chance.randint(1, 200), chance)
    eventually(lambda: transactions.abort(bodies, after_seconds=chance.uniform(0, 2)), timeout=300)


def _limit_record_size(stage, topic, limit):
    entry = ConfigEntry("max.message.bytes", limit, incremental_operation=AlterConfigOpType.SET)
    change = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
    patiently(
        lambda: stage.rig.admin.incremental_alter_configs([change], request_timeout=10)[change].result()
    )


@FAULTS.add("log", 8)
def dead_letter_topics_refuse(stage, chance):
    topics = [stage.rig.names(name).dead_letter_topic for name in some(list(stage.policies), chance)]
    for topic in topics:
        _limit_record_size(stage, topic, "1")
    while_dead_letters_are_due(stage, chance)
    for topic in topics:
        _limit_record_size(stage, topic, "2000000")


@FAULTS.add("broker", 6)
def one_node_frozen(stage, chance):
    """Its connections stay open and pass nothing."""
    node = chance.choice(stage.nodes)
    os.kill(node.pid, signal.SIGSTOP)
    time.sleep(chance.uniform(2, 7))
    os.kill(node.pid, signal.SIGCONT)
    stage.wait_for_broker()
