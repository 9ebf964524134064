"""Counts and conditions, and how seldom they are written."""

import re
from datetime import datetime
from itertools import pairwise

from poisonpolicy.api.pauses import CAUSE_PROPERTY, QUEUE_PROPERTY, RELEASE, RELEASE_PROPERTY
from tests.support.health import kstatus
from tests.support.policies import COUNTS, LEAN, SIDECAR, conditions, message, policy, secret
from tests.support.waiting import eventually


def test_kubectl_shows_the_counts_under_every_name(team):
    team.apply("orders", consumer={"port": 80, "backoff": ["1h"]})
    for key, count in {"dead": 5, "wait.1h": 2, "due": 1, "suspects": 4}.items():
        team.vhost.publish("orders.poison", f"orders.poison.{key}", count)
    team.vhost.publish("", "orders", 7)
    with team.vhost.channel() as channel:
        channel.basic_qos(prefetch_count=2)
        channel.basic_consume("orders", lambda *_: None)
        read = {"retrying": 3, "suspects": 4, "backlog": 7, "consumers": 1}
        labels = f'{{namespace="{team.namespace}",policy="orders"}}'
        eventually(lambda: all(f"{it}{labels} {read[it]}.0" in team.metrics() for it in read), 60, 0.5)
        # An edit is written at once, with the counts that would otherwise wait for their turn.
        team.kubectl.patch("pp", "orders", {"spec": {"maxRetries": 4}})
        found = team.wait("orders", deadLetters=5, retrying=3, suspects=4, backlog=7, consumers=1, timeout=90)
        tables = [
            team.kubectl("get", it) for it in ("poisonpolicies", "dead-letter", "dead-letters", "dlq", "pp")
        ]
    for table in tables:
        header, row = map(str.split, table.splitlines())
        assert header == ["NAME", "READY", "QUEUE", "DEAD", "RETRYING", "BACKLOG", "CONSUMERS", "AGE"]
        assert row[:-1] == ["orders", "True", "orders", "5", "3", "7", "1"]
    assert conditions(found)["Consuming"]["status"] == "True"
    assert (
        f'poisonpolicy_policy_dead_letters{{namespace="{team.namespace}",policy="orders"}} 5.0'
        in team.metrics()
    )


def test_a_flood_of_dead_letters_leaves_ready_true_with_one_event_and_spaced_writes(team, audit):
    team.apply("orders")
    audit.mark()

    def writes():
        return audit.writes(namespace=team.namespace, resource="poisonpolicies", subresource="status")

    def flooded():
        team.vhost.publish("orders.poison", "orders.poison.dead", 3)
        return len(writes()) >= 3

    eventually(flooded, timeout=60, interval=0.2)
    times = [datetime.fromisoformat(event["requestReceivedTimestamp"]) for event in writes()]
    assert all((later - earlier).total_seconds() >= 5 for earlier, later in pairwise(times))
    found = team.wait("orders", "DeadLettersPresent", condition="DeadLetters")
    assert (kstatus(found), conditions(found)["Consuming"]["reason"]) == ("Current", "NoConsumers")
    assert len(team.events("DeadLettersPresent")) == 1

    with team.vhost.channel() as channel:
        channel.queue_purge("orders.dlq")
    team.wait("orders", "NoDeadLetters", condition="DeadLetters", deadLetters=0)


def test_paused_stale_and_missing_sidecars_show_and_nobody_else_can_say_so(team):
    team.kubectl.apply(policy("other", consumer=SIDECAR))
    team.apply("orders", consumer=SIDECAR)
    team.wait("other")
    login = team.login("orders")
    with (
        team.vhost.channel(*login, **{QUEUE_PROPERTY: "other", CAUSE_PROPERTY: "AppBusy"}),
        team.vhost.channel(*login, **{QUEUE_PROPERTY: "orders", CAUSE_PROPERTY: "FromALaterRelease"}),
        team.vhost.channel(*login, **{QUEUE_PROPERTY: "orders", CAUSE_PROPERTY: "AppFailing"}),
        team.vhost.channel(*login, **{QUEUE_PROPERTY: "other", RELEASE_PROPERTY: RELEASE}),
        team.vhost.channel(*login, **{QUEUE_PROPERTY: "orders", RELEASE_PROPERTY: RELEASE}),
        team.vhost.channel(*login, **{QUEUE_PROPERTY: "orders", RELEASE_PROPERTY: "0.0.1"}),
    ):
        team.wait("orders", "SidecarsStale", condition="Sidecars", sidecars=2)
        paused = team.wait("orders", "AppFailing", condition="Consuming")
        other = conditions(team.read("other"))
        assert (other["Consuming"]["reason"], other["Sidecars"]["reason"]) == (
            "NoConsumers",
            "SidecarsMissing",
        )
    assert kstatus(paused) == "Current"
    assert "fails on every message" in message(paused, "Consuming")
    team.wait("orders", "NoConsumers", condition="Consuming")
    team.wait("orders", "SidecarsMissing", condition="Sidecars", sidecars=0)


def test_an_unreachable_broker_means_unknown_never_zero(bare_team, proxies):
    team, (amqp, management, fields) = bare_team, proxies
    team.kubectl.apply(*team.broker(**fields))
    team.apply("orders")
    team.vhost.publish("orders.poison", "orders.poison.dead", 2)
    team.wait("orders", deadLetters=2)
    for proxy in (amqp, management):
        proxy.refuse()
        assert kstatus(team.wait("orders", "BrokerUnreachable", **dict.fromkeys(COUNTS))) == "InProgress"
        assert str(proxy.port) in message(team.wait("rabbitmq", "BrokerUnreachable", kind="mb"))
        assert f'dead_letters{{namespace="{team.namespace}"' not in team.metrics()
        proxy.refuse(False)
        team.wait("orders", deadLetters=2)
    assert len(team.events("DeadLettersPresent")) == 1


def test_brokers_that_hang_delay_no_other(team, proxies):
    _, management, fields = proxies
    management.stall()
    # Each takes 15 s to time out. In turn, or a few at a time, they would outlast every wait below.
    hung = [f"hung-{number}" for number in range(24)]
    credentials = {"credentialsSecret": {"name": "rabbitmq-credentials"}}
    team.kubectl.apply(
        *(team.broker(name, **fields, **credentials)[1] for name in hung),
        *(policy(name, broker={"name": name}) for name in hung),
    )
    eventually(lambda: len(management.requests()) >= len(hung))
    team.apply("orders")
    team.vhost.publish("orders.poison", "orders.poison.dead")
    team.wait("orders", deadLetters=1)
    team.kubectl("delete", "pp,mb", "--all", "--wait=false")


def test_a_wrong_password_is_a_condition_that_says_what_to_do(bare_team):
    team = bare_team
    credentials, broker = team.broker()
    team.kubectl.apply(secret("rabbitmq-credentials", username="admin"), broker)
    assert "has no password" in message(team.apply("orders", "InvalidSecret"))
    team.kubectl.apply(secret("rabbitmq-credentials", username="admin", password="not-the-password"))
    for name, kind in (("rabbitmq", "mb"), ("orders", "pp")):
        stalled = team.wait(name, "AuthenticationFailed", kind=kind)
        assert kstatus(stalled) == "Failed"
        assert "Secret rabbitmq-credentials" in message(stalled)
    team.kubectl.apply(credentials)
    team.wait("orders")
    assert re.match(r"\d+\.\d+", team.wait("rabbitmq", kind="mb")["status"]["version"])
    assert "not-the-password" not in team.sandbox.operator.log.read_text()


def test_with_the_operator_stopped_a_new_or_edited_policy_is_in_progress_and_a_namespace_deletes(
    team, operator
):
    team.apply("edited", consumer=SIDECAR)
    assert operator.stop() == 0
    team.kubectl.apply(policy("new"), policy("edited", maxRetries=9))
    assert [kstatus(team.read(name)) for name in ("new", "edited")] == ["InProgress"] * 2
    team.kubectl("delete", "mb/rabbitmq", "secret/rabbitmq-credentials")
    team.sandbox.kubectl("delete", "namespace", team.namespace, "--timeout=120s")
    assert "edited" in team.vhost.names("queues")


def test_200_idle_policies_cause_no_write_even_across_a_restart(bare_team, proxies, operator, audit):
    team, (_, management, fields) = bare_team, proxies
    team.kubectl.apply(
        *team.broker(**fields), policy("plain"), *(policy(f"p{n}", **LEAN) for n in range(199))
    )

    def all_counted():
        return all(it["status"].keys() >= COUNTS for it in team.kubectl.get("pp")["items"])

    eventually(all_counted, timeout=180, interval=2)
    assert operator.stop() == 0
    audit.mark()
    before = len(management.requests())
    operator.start()

    def looks():
        return sum("/api/bindings" in path for _, path in management.requests()[before:])

    # The third look starts only after the second pass has ended.
    eventually(lambda: looks() >= 3, timeout=120, interval=0.5)
    assert team.metrics().count(f'poisonpolicy_policy_backlog{{namespace="{team.namespace}"') == 200
    assert audit.writes(namespace=team.namespace) == []
    assert {method for method, _ in management.requests()[before:]} == {"GET"}
