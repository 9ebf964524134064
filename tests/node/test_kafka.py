"""Kafka's client inside the image: as a user with no home, on a read-only root, with TLS and SCRAM."""

import pytest

from tests.node.isolation import NODE_ADDRESS
from tests.node.workload import kubectl_poison, restarts
from tests.support.kafka_rig import KafkaRig
from tests.support.secure_kafka import SecureKafka


@pytest.fixture
def rig(shop, tmp_path, kafka_version):
    with SecureKafka(tmp_path / "kafka", NODE_ADDRESS, version=kafka_version) as kafka:
        login = ("--from-literal=username=admin", f"--from-literal=password={kafka.users['admin']}")
        shop("create", "secret", "generic", "kafka", *login, f"--from-literal=ca.crt={kafka.authority.pem}")
        shop.apply(
            f"""
            apiVersion: poisonpolicy.dev/v1alpha1
            kind: MessageBroker
            metadata: {{name: kafka}}
            spec:
              kafka:
                addresses: ["{NODE_ADDRESS}:{kafka.ports["SASLTLS"]}"]
                tls: true
                caSecret: {{name: kafka}}
                saslMechanism: SCRAM-SHA-512
                credentialsSecret: {{name: kafka}}
            """
        )
        with KafkaRig(kafka.endpoint, tmp_path) as rig:
            yield rig
        shop("delete", "messagebroker", "kafka")


def test_a_pod_consumes_a_topic_and_its_poison_is_dead_lettered_and_shown(rig, workload):
    source = {"broker": {"name": "kafka"}, "topic": {"name": "payments", "group": "ledger", "partitions": 2}}
    workload.apply_policy(max_retries=1, source=source, credentialsSecret={"name": "kafka"})
    good = [f"good {number}" for number in range(40)]
    rig.produce([*good[:20], "bug 1", *good[20:]], "payments")
    workload.deploy()

    workload.wait_until_handled(*good)
    assert [record.value() for record in rig.take("payments.ledger.dlq", 1)] == [b"bug 1"]
    assert "bug 1" in kubectl_poison(workload.kubectl, "peek", workload.name)
    assert sorted(each["body"] for each in workload.receipts()) == sorted(good)
    [pod] = workload.pods()
    assert restarts(pod) == {"poisonpolicy": 0, "app": 0}
