"""A DeadLetterAction runs once, in its turn, whatever happens to the operator."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from poisonpolicy.api.sealing import OneTimeKey
from poisonpolicy.brokers.rabbitmq.forwarding import IN_FLIGHT
from poisonpolicy.sandbox.kubectl import KubectlError
from poisonpolicy.triage.record import format_time
from tests.support.policies import SIDECAR, policy
from tests.support.triage import dead, fill, mixed, numbers_in
from tests.support.waiting import eventually

DUE = "orders.poison.due"


def test_a_replay_survives_kills_within_its_limit_and_never_runs_again(rig, team, actions, operator):
    fill(rig, mixed(range(9000)))
    spec = {"filter": {"reasons": ["rejected"]}, "limit": 2500, "ratePerSecond": 400}
    actions.apply("fix", **spec)
    for reached in (300, 1000):
        eventually(lambda: rig.depth(DUE) >= reached, timeout=90)  # noqa: B023
        operator.kill()
        fill(rig, [dead(10_000 + reached, "rejected")])
        operator.start()
    eventually(lambda: rig.depth(DUE) >= 1200, timeout=90)
    rig.rabbitmq.ctl("close_all_connections", "--vhost", rig.vhost.name, "a broker's bad moment")
    status = actions.wait("fix")
    assert (status["total"], status["matched"], status["processed"]) == (9000, 2500, 2500)
    assert "cursor" not in status
    assert eventually(lambda: team.events("Replayed")) == [f"PoisonPolicy orders: {status['message']}"]

    operator.stop()
    operator.start()
    actions.apply("fix", **spec)
    actions.apply("after", dryRun=True)
    assert actions.wait("after")["matched"] == 6502 and actions.status("fix") == status
    with pytest.raises(KubectlError, match="cannot change"):
        actions.apply("fix", **spec | {"limit": 3000})
    with pytest.raises(KubectlError, match="once the action has finished"):
        team.kubectl(
            "patch", "dla/fix", "--subresource=status", "--type=merge", '-p{"status":{"phase":"Running"}}'
        )

    replayed = Counter(numbers_in(rig, DUE))
    assert sorted(replayed) == [*range(0, 7500, 3)] and replayed.total() <= 2500 + 3 * IN_FLIGHT
    assert numbers_in(rig, "orders.dlq") == [
        *(it for it in range(9000) if it not in replayed),
        10_300,
        11_000,
    ]


def test_a_replay_ends_though_every_message_fails_again(rig, team, actions):
    team.apply("loop", maxRetries=0)
    fill(rig, mixed(range(300)), "loop.dlq")
    actions.apply("again", policy="loop", ratePerSecond=100)
    deliveries = []

    def finished():
        deliveries.append(team.vhost.fail_all("loop", requeue=False))
        return actions.status("again")["phase"] == "Succeeded"

    eventually(finished, timeout=90)
    assert sum(deliveries) + team.vhost.fail_all("loop", requeue=False) == 300
    eventually(lambda: rig.depth("loop.dlq") == 300)
    assert "loop.poison.replay" not in team.vhost.names("exchanges")


def test_actions_take_turns_and_a_deleted_one_stops(rig, team, actions):
    fill(rig, mixed(range(500)))
    actions.apply("slow", ratePerSecond=2)
    actions.wait("slow", "Running")
    actions.apply("next", action="Drop", all=True, limit=10)
    actions.wait("next", "Pending", saying="behind DeadLetterAction slow")
    team.apply("other")

    eventually(lambda: rig.depth(DUE))
    team.kubectl("delete", "dla", "slow")
    assert actions.wait("next")["processed"] == 10
    replayed = numbers_in(rig, DUE)
    assert replayed == [*range(len(replayed))]
    assert f"Replayed {len(replayed)} of 500" in eventually(lambda: team.events("Stopped"))[0]
    assert numbers_in(rig, "orders.dlq") == [*range(len(replayed) + 10, 500)]


def test_peeks_never_make_the_count_dip(rig, team, actions):
    fill(rig, mixed(range(10_000)))
    team.wait("orders", "DeadLettersPresent", condition="DeadLetters", deadLetters=10_000)
    seen, numbers = set(), count()

    def written_twice_more():
        actions.apply(f"why-{next(numbers)}", action="Peek", summarize=True, publicKey=OneTimeKey().public)
        # While a peek holds the others, this is the only one that the broker counts.
        fill(rig, [dead(0)])
        seen.add(team.read("orders")["status"].get("deadLetters", 0))
        return len(seen) == 3

    eventually(written_twice_more, timeout=120)
    assert min(seen) == 10_000


def test_nothing_of_a_message_is_readable_in_resources_events_or_the_log(rig, team, actions, sandbox):
    secret = "card 4111-SECRET"
    fill(rig, [dead(it, error=f"HTTP 500: {secret}", body=secret.encode() * 200_000) for it in range(3)])
    key = OneTimeKey()
    actions.apply("peek", action="Peek", publicKey=key.public)
    actions.apply("why", action="Peek", summarize=True, publicKey=key.public)
    actions.apply("replay", limit=1)
    results = [key.unseal(actions.wait(name)["result"]) for name in ("peek", "why")]
    actions.wait("replay")
    assert [it["cut"] for it in results[0]["messages"]] == [True] * 3
    assert all("SECRET" in json.dumps(it) for it in results)
    visible = team.kubectl("get", "dla,pp,events", "-o", "json") + sandbox.operator.log.read_text()
    assert "Read 3 of 3" in visible and "SECRET" not in visible and "order-1" not in visible


def test_an_action_waits_for_a_safe_queue_and_fails_for_what_cannot_pass(rig, team, actions):
    actions.apply("lost", policy="nowhere")
    actions.apply("bad-key", action="Peek", publicKey="A" * 43 + "=")
    actions.wait("bad-key", "Failed", saying="publicKey")

    # Each look would cost these messages one of their two deliveries.
    team.vhost.declare("frail.dlq", delivery_limit=1)
    fill(rig, mixed(range(3)), "frail.dlq")
    team.kubectl.apply(policy("frail", consumer=SIDECAR))
    actions.apply("look", policy="frail", action="Peek", publicKey=OneTimeKey().public)
    actions.wait("look", "Pending", saying="x-delivery-limit")
    assert not rig.on_link(lambda link: link.get("frail.dlq")).redelivered

    actions.wait("lost", "Failed", saying="does not exist")
    eventually(lambda: len(team.events("Failed")) == 2)


def test_an_abandoned_result_is_removed_five_minutes_after_its_peek(rig, team, actions):
    for name, minutes in (("fresh", 1), ("abandoned", 5)):
        actions.apply(name, action="Peek", publicKey=OneTimeKey().public)
        assert "result" in actions.wait(name)
        earlier = {"status": {"finishedAt": format_time(datetime.now(UTC) - timedelta(minutes=minutes))}}
        team.kubectl(
            "patch", f"dla/{name}", "--subresource=status", "--type=merge", "-p", json.dumps(earlier)
        )
    # Any new action brings the next sweep forward.
    actions.apply("count", dryRun=True)
    eventually(lambda: "result" not in actions.status("abandoned"), timeout=90)
    assert actions.status("abandoned")["phase"] == "Succeeded" and "result" in actions.status("fresh")


def test_an_action_too_large_to_store_fails_and_lets_the_next_one_run(rig, team, actions):
    fill(rig, [dead(0, body=b"x" * 600_000)])
    wanted = {"ids": ["order-0", *(f"{it:01000}" for it in range(1000))]}
    spec = {"policy": "orders", "action": "Peek", "publicKey": OneTimeKey().public, "filter": wanted}
    head = {"apiVersion": "poisonpolicy.dev/v1alpha1", "kind": "DeadLetterAction"}
    team.kubectl.create(head | {"metadata": {"name": "huge"}, "spec": spec})
    actions.apply("next", dryRun=True)
    assert "result" not in actions.wait("huge", "Failed", saying="too large to store")
    assert actions.wait("next")["matched"] == 1


def test_a_blank_criterion_takes_nothing_however_the_action_is_applied(rig, team, actions):
    fill(rig, mixed(range(3)))
    text = (
        "apiVersion: poisonpolicy.dev/v1alpha1\nkind: DeadLetterAction\nmetadata: {name: fix}\n"
        "spec:\n  policy: orders\n  action: Drop\n"
        "  filter:\n    reasons: [rejected]\n    routingKey: #.paid\n"
    )
    for command in (["create"], ["apply", "--server-side"]):
        with pytest.raises(KubectlError, match=r"spec\.filter.* no value"):
            team.kubectl(*command, "-f-", stdin=text)
    # This strips the blank before the API server sees it.
    team.kubectl.apply(text)
    actions.wait("fix", "Failed", saying="spec.filter.routingKey: is blank")
    assert rig.depth("orders.dlq") == 3


def test_a_rewind_is_refused_on_rabbitmq(rig, actions, poison):
    assert "is on RabbitMQ" in poison("rewind", "orders", "--to=1h", "--yes", code=1).stderr
    actions.apply("back", action="Rewind", to="2026-05-04T03:02:01Z")
    actions.wait("back", "Failed", saying="is on RabbitMQ")
