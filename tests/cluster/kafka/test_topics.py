"""The source topic is created or only compared. The dead-letter and replay topics are kept right."""

from poisonpolicy.brokers.kafka.admin_claims import TOPIC as CLAIMS
from tests.support.policies import message, policy
from tests.support.waiting import eventually

KEPT = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


def test_missing_topics_are_created_and_ours_are_restored_with_an_event(team, audit):
    source, config = team.own("orders"), {"max.message.bytes": 2_000_000, "cleanup.policy": "compact"}
    status = team.apply("billing", topic={"partitions": 3, "config": config})["status"]
    dead, replay = (f"{source}.{team.own('billing')}.{it}" for it in ("dlq", "replay"))
    assert (status["deadLetterQueue"], status["replayTopic"]) == (dead, replay)
    assert team.topics() == {source, dead, replay}
    assert len(team.described(source).partitions) == 3
    assert team.config(source)["cleanup.policy"] == "compact"
    assert source in team.kubectl("get", "pp", "billing").split()
    zeros = dict.fromkeys(("deadLetters", "backlog", "retrying", "suspects", "consumers", "sidecars"), 0)
    team.wait("billing", "TopicAsSpecified", condition="TopicMatches", **zeros)

    audit.mark()
    team.configure(dead, {"cleanup.policy": "compact", "retention.ms": "60000", "max.message.bytes": "999"})
    team.delete(replay)
    team.grant()

    def restored():
        assert all(it in " ".join(team.events("DriftRepaired")) for it in (dead, replay))
        for config in map(team.config, (dead, replay)):
            assert KEPT.items() <= config.items() and int(config["max.message.bytes"]) > 2_008_192
        return True

    eventually(restored, timeout=90)
    assert not audit.writes(namespace=team.namespace, resource="secrets")


def test_a_restarted_operator_writes_nothing(team, operator, audit):
    team.apply("billing")
    team.wait("billing", deadLetters=0, backlog=0, consumers=0)

    def claims():
        return [it.offset() for it in team.rig.read(CLAIMS) if team.namespace.encode() in it.key()]

    operator.stop()
    recorded = claims()
    audit.mark()
    operator.start()
    eventually(lambda: f'_backlog{{namespace="{team.namespace}"' in team.metrics(), timeout=90)
    assert recorded and claims() == recorded
    assert not audit.writes(namespace=team.namespace)


def test_an_existing_topic_is_left_as_it_is_and_grows_only_with_consent(team):
    source = team.own("orders")
    team.create(source, 2, {"retention.ms": "5000000", "cleanup.policy": "delete,compact"})
    config = {"retention.ms": 1000, "cleanup.policy": "compact, delete"}
    asked = {"partitions": 4, "replicationFactor": 3, "config": config}
    said = message(team.apply("billing", topic=asked), "TopicMatches")
    for part in ("2 partitions, not 4", "allowPartitionGrowth", "factor is 1, not 3", "5000000, not 1000"):
        assert part in said
    assert "cleanup.policy" not in said
    assert len(team.described(source).partitions) == 2
    assert team.secret("billing")

    team.apply("billing", topic=asked | {"allowPartitionGrowth": True})
    assert len(team.described(source).partitions) == 4
    assert team.config(source)["retention.ms"] == "5000000"


def test_what_kafka_cannot_do_is_said_and_holds_up_no_other_policy(team):
    team.create(team.own("a.b"))
    team.create(team.own("table"), config={"cleanup.policy": "compact"})
    cases = {
        "typo": (
            "InvalidSpec",
            "retension.ms",
            {"topic": {"name": team.own("x"), "config": {"retension.ms": 1}}},
        ),
        # Kafka refuses all of a request for more partitions than this.
        "big": (
            "BrokerRefused",
            "replica",
            {"topic": {"name": team.own("y"), "replicationFactor": 3, "partitions": 10_000}},
        ),
        "long": (
            "InvalidSpec",
            "32767 bytes",
            {"topic": {"name": team.own("z"), "config": {"cleanup.policy": "é" * 20_000}}},
        ),
        "twin": ("TopicConflict", "collides", {"topic": {"name": team.own("a_b")}}),
        "table": ("TopicConflict", "compacted", {"deadLetter": {"topic": team.own("table")}}),
        "odd": ("Reconciled", "in place", {"topic": {"group": team.own("my group/é_1")}}),
    }
    rabbit = policy("rabbit", broker={"name": "kafka"})
    team.kubectl.apply(rabbit, *(team.policy(name, **spec) for name, (*_, spec) in cases.items()))
    for name, (reason, part, _) in cases.items():
        assert part in message(team.wait(name, reason))
    assert "is Kafka" in message(team.wait("rabbit", "BrokerMismatch"))
    assert team.config(team.own("table"))["cleanup.policy"] == "compact"


def test_delete_removes_only_what_the_policy_created_and_no_other_reads(team):
    theirs, adopted, alone = map(team.own, ("theirs", "adopted", "alone"))
    team.create(theirs)
    team.create(adopted)
    team.apply("first", deletionPolicy="Delete")
    team.kubectl.apply(
        team.policy("stays"),
        team.policy("alone", topic={"name": alone}, deletionPolicy="Delete"),
        team.policy("lodger", topic={"name": theirs}, deadLetter={"topic": adopted}, deletionPolicy="Delete"),
    )
    stays, *_ = (team.wait(name)["status"] for name in ("stays", "alone", "lodger"))
    team.kubectl("delete", "pp", "--all")
    kept = {theirs, adopted, stays["queue"], stays["deadLetterQueue"], stays["replayTopic"]}
    eventually(lambda: team.topics() == kept)
