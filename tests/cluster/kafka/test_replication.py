"""On three brokers that create whatever topic they are asked about, as Kafka does by default."""

from poisonpolicy.sandbox.kafka import cluster
from tests.support.kafka_rig import KafkaRig, patiently
from tests.support.kafka_team import KafkaTeam
from tests.support.waiting import eventually


def test_topics_get_three_replicas_while_a_broker_is_down(sandbox, kubectl, tmp_path, kafka_version):
    config = {
        "auto.create.topics.enable": "true",
        "default.replication.factor": "1",
        "min.insync.replicas": "1",
    }
    with cluster(tmp_path / "kafka", version=kafka_version, config=config) as nodes:
        nodes[2].stop()
        with KafkaRig(nodes[0].endpoint, tmp_path) as rig:
            team = KafkaTeam(sandbox, kubectl, rig)
            eventually(lambda: len(patiently(rig.admin.list_topics).brokers) == 2)
            team.connect(rig.endpoint)
            team.kubectl.apply(team.policy("billing", {"partitions": 2}))
            team.wait("billing", "TopicAsSpecified", condition="TopicMatches", deadLetters=0, timeout=120)
            assert len(team.topics()) == 3
            for topic in team.topics():
                assert {len(it.replicas) for it in team.described(topic).partitions} == {3}
                assert team.config(topic)["min.insync.replicas"] == "2"
