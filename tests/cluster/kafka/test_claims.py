"""Who may use which topics and groups."""

from poisonpolicy.brokers.kafka.admin_claims import TOPIC as CLAIMS
from tests.support.policies import conditions, message
from tests.support.waiting import eventually


def test_no_policy_can_use_anothers_group_or_topics_even_after_retain_and_a_restart(team, guest, operator):
    team.grant({"namespaces": [guest.namespace], "topics": ["*"], "groups": ["*"]})
    held = team.apply("billing")["status"]
    team.create(team.own("ledger"))
    attempts = {
        "group": ("GroupClaimed", {"topic": {"name": team.own("other"), "group": held["group"]}}),
        "reads-dead": ("TopicClaimed", {"topic": {"name": held["deadLetterQueue"]}}),
        "reads-replay": ("TopicClaimed", {"topic": {"name": held["replayTopic"]}}),
        "shares-dead": ("TopicClaimed", {"deadLetter": {"topic": held["deadLetterQueue"]}}),
        "fills-source": (
            "TopicClaimed",
            {"topic": {"name": "other"}, "deadLetter": {"topic": held["queue"]}},
        ),
        "adopts": ("TopicConflict", {"deadLetter": {"topic": team.own("ledger")}}),
    }
    before = team.topics()
    guest.kubectl.apply(
        *(guest.policy(name, deletionPolicy="Delete", **spec) for name, (_, spec) in attempts.items())
    )
    for name, (reason, _) in attempts.items():
        assert "deadLetters" not in guest.wait(name, reason)["status"]
    assert not guest.kubectl.get("secrets")["items"]

    operator.stop()
    team.kubectl("delete", "pp", "billing")
    operator.start()
    kept = guest.apply("later", "GroupClaimed", topic={"group": held["group"]})
    assert f"delete topic {held['deadLetterQueue']}" in message(kept)
    guest.kubectl("delete", "pp", "--all")
    assert team.topics() == before

    team.rig.produce([b"dead"], held["deadLetterQueue"])
    team.apply("renamed", topic={"group": held["group"]})
    team.wait("renamed", deadLetters=1)
    team.apply("billing", "GroupClaimed")


def test_a_policy_that_waits_for_a_group_does_not_get_it_when_the_claims_are_lost(team, guest, operator):
    team.grant({"namespaces": [guest.namespace], "topics": ["*"], "groups": ["*"]})
    same = {"group": guest.apply("billing")["status"]["group"]}
    team.connect(team.rig.endpoint, "twin")
    team.apply("rival", "GroupClaimed", topic=same, broker="twin")
    team.delete(CLAIMS)
    # An edit makes the operator look through this MessageBroker before the holder's.
    team.apply("rival", "GroupClaimed", topic=same, broker="twin", maxRetries=1)
    guest.apply("billing", maxRetries=1)

    # A new operator remembers no claims, and goes by which policies were ready.
    team.kubectl("delete", "pp", "rival")
    team.apply("neighbour", "GroupClaimed", topic=same)
    operator.stop()
    team.delete(CLAIMS)
    operator.start()
    team.apply("neighbour", "GroupClaimed", topic=same, maxRetries=1)
    guest.apply("billing", maxRetries=2)


def test_a_new_policy_among_many_is_held_to_the_same_claims(team):
    team.kubectl.apply(*(team.policy(f"p{number}") for number in range(10)))
    team.kubectl("wait", "--for=condition=Ready", "pp", "--all", "--timeout=150s")
    status = team.apply("new", topic={"name": team.own("fresh")})["status"]
    assert {status["queue"], status["deadLetterQueue"], status["replayTopic"]} <= team.topics()
    assert team.secret("new")
    team.apply("thief", "GroupClaimed", topic={"group": status["group"]})


def test_of_two_brokers_for_one_cluster_only_one_gives_out_a_group(team):
    team.connect(team.rig.endpoint, "twin")
    same = {"group": team.own("same")}
    team.kubectl.apply(team.policy("one", same), team.policy("two", same, broker="twin"))

    def reasons():
        return {conditions(team.read(name)).get("Ready", {}).get("reason") for name in ("one", "two")}

    eventually(lambda: reasons() == {"GroupClaimed", "Reconciled"}, timeout=90)


def test_access_must_cover_the_topic_the_group_and_a_named_dead_letter_topic(team, guest):
    assert "may not use this broker" in message(guest.apply("fine", "AccessDenied"))
    team.grant({"namespaces": ["guest-*"], "topics": [team.own("orders")], "groups": [team.own("fine*")]})
    refused = {
        "fine-topic": ("topics", {"topic": {"name": team.own("secret")}}),
        "fine-dead": ("topics", {"deadLetter": {"topic": team.own("secret")}}),
        "group": ("groups", {}),
    }
    guest.kubectl.apply(*(guest.policy(name, **spec) for name, (_, spec) in refused.items()))
    for name, (field, _) in refused.items():
        assert f"added to {field}" in message(guest.wait(name, "AccessDenied"))
    status = guest.wait("fine")["status"]
    assert team.topics() == {status["queue"], status["deadLetterQueue"], status["replayTopic"]}
