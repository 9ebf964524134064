import pytest
from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.process_table import descendants, listening_addresses
from tests.support.waiting import eventually


def test_the_node_listens_on_loopback_alone_and_is_the_release_asked_for(kafka, kafka_version):
    assert set(map(str, listening_addresses({kafka.pid} | descendants(kafka.pid)))) == {"127.0.0.1"}
    assert f"Kafka version: {kafka_version}" in kafka.log.read_text()


@pytest.mark.parametrize("listener", ["MTLS", "SASL", "SASLTLS"])
def test_a_user_who_logs_in_may_do_only_what_an_acl_allows(kafka, listener):
    admin, topic = (
        AdminClient(kafka.endpoint_of(listener, "alice").client_settings("tests")),
        f"acl-{listener}",
    )

    def create():
        return admin.create_topics([NewTopic(topic, 1)])[topic].exception()

    assert create().args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    kafka.allow("alice", "topic", topic, "create")
    assert create() is None
    eventually(lambda: topic in AdminClient(kafka.endpoint.client_settings("tests")).list_topics().topics)
