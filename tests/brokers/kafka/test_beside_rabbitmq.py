"""One sidecar serves both brokers, and pays only for those that it uses."""

import sys

import pytest

from tests.support.rig import numbered
from tests.support.waiting import eventually

TRACING_IMPORTS = [sys.executable, "-X", "importtime", "-m", "poisonpolicy", "sidecar"]


@pytest.mark.parametrize(
    ("broker", "used", "unused"),
    [
        ("rabbitmq", "pika", "confluent_kafka"),
        pytest.param("kafka", "confluent_kafka", "pika", marks=pytest.mark.kafka),
    ],
)
def test_a_sidecar_does_not_import_the_client_of_a_broker_that_it_has_no_policy_on(
    request, broker, used, unused
):
    rig = request.getfixturevalue(f"{broker}_rig")
    rig.policy()
    rig.send(["reject 1"])
    replica = rig.replica(sidecar_command=TRACING_IMPORTS).start()
    rig.dead_letters(1)

    lines = replica.sidecar.log.read_text().splitlines()
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert (used in packages, unused in packages) == (True, False)


def test_a_kafka_suspect_runs_with_no_rabbitmq_message_beside_it(rig, rabbitmq_rig):
    rig.policy()
    rig.secrets["refunds"] = rabbitmq_rig.policy("refunds")
    replica = rig.replica(work_seconds=0.02).start()
    eventually(lambda: len(replica.events("connected")) == 2, timeout=120)
    rabbitmq_rig.send(healthy := numbered("ok", 1500), "refunds")
    rig.send(["kill 1"])

    assert [it.body for it in rig.dead_letters(1)] == [b"kill 1"]
    rig.wait_handled(healthy)
    assert [call["running"] for call in replica.calls("kill")[1:]] == [1, 1]
    assert rabbitmq_rig.dead_count("refunds") == 0
