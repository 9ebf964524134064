"""From `kubectl apply` to the broker, and through edits."""

import pytest
from pika.exceptions import ProbableAuthenticationError

from poisonpolicy.api.settings import Meaning, Settings
from poisonpolicy.sandbox.kubectl import KubectlError
from tests.support.health import kstatus
from tests.support.policies import EVERYTHING, SIDECAR, message, policy, secret
from tests.support.waiting import eventually


def bound(*keys):
    return {"bindings": [{"exchange": "shop", "routingKey": key} for key in keys]}


def test_a_policy_gets_its_queues_a_user_and_a_secret(team):
    consumer = {"port": 8080, "path": "/in", "timeout": "1m30s", "statuses": {"done": [409]}}
    team.kubectl.apply(policy("orders", queue=bound("order.*"), consumer=consumer, maxRetries=5))
    team.kubectl("wait", "--for=condition=Ready", "pp/orders", "--timeout=60s")

    private = {f"orders.poison.{it}" for it in ("due", "suspects", "wait.1s", "wait.10s", "wait.1m")}
    assert team.vhost.names("queues") == {"orders", "orders.dlq", *private}
    settings = Settings.from_json(team.secret("orders")["settings.json"])
    assert (settings.rules.max_retries, settings.broker.vhost) == (5, team.vhost.name)
    assert (settings.app.path, settings.app.timeout_ms, settings.app.statuses) == (
        "/in",
        90_000,
        {409: Meaning.DONE},
    )
    assert team.vhost.rabbitmq.password not in str(team.secret("orders"))
    team.vhost.publish("shop", "order.placed")
    with team.vhost.channel(*team.login("orders")) as channel:
        assert channel.basic_get("orders")[2] == b"0"
    metadata = team.read("orders")["metadata"]
    assert "finalizers" not in metadata
    assert set(metadata["annotations"]) == {"kubectl.kubernetes.io/last-applied-configuration"}


def test_edits_converge_with_messages_waiting(team):
    team.apply("orders", queue=bound("a", "b"), consumer={"port": 80, "backoff": ["2s", "1h"]})
    login = team.login("orders")
    for wait in ("2s", "1h"):
        team.vhost.publish("orders.poison", f"orders.poison.wait.{wait}", 2)

    team.apply("orders", queue=bound("b", "c"), consumer={"port": 81, "backoff": ["5s"]})
    assert team.vhost.bindings("orders") == {("shop", "b"), ("shop", "c")}
    assert Settings.from_json(team.secret("orders")["settings.json"]).rules.backoff_ms == (5000,)
    assert team.login("orders") == login
    eventually(lambda: "orders.poison.wait.2s" not in team.vhost.names("queues"), timeout=120, interval=0.5)
    assert [team.vhost.ready(f"orders.poison.{it}") for it in ("due", "wait.1h", "wait.5s")] == [2, 2, 0]
    assert team.events("DriftRepaired") == []


def test_with_no_consumer_the_limit_is_the_brokers_and_can_be_edited(team):
    for dead, limit in enumerate((1, 4), 1):
        assert "without backoff or crash isolation" in message(team.apply("orders", maxRetries=limit))
        team.vhost.publish("", "orders")
        assert team.vhost.fail_all("orders", requeue=True) == limit + 1
        team.wait("orders", deadLetters=dead)


def test_switching_the_consumer_off_returns_its_messages_and_removes_its_access(team):
    team.apply("orders", consumer=SIDECAR)
    username, _ = team.login("orders")
    for queue in ("due", "suspects"):
        team.vhost.publish("orders.poison", f"orders.poison.{queue}", 2)
    team.apply("orders")
    eventually(lambda: team.vhost.ready("orders") == 4, timeout=60, interval=0.5)
    assert username not in team.vhost.users()
    with pytest.raises(KubectlError, match="NotFound"):
        team.secret("orders")
    team.apply("orders", consumer=SIDECAR)
    with team.vhost.channel(*team.login("orders")) as channel:
        assert channel.queue_declare("orders", passive=True).method.message_count == 4


def test_an_existing_queue_is_adopted_or_the_conflict_names_the_field(team):
    team.vhost.declare("orders", "classic")
    team.vhost.publish("", "orders", 3)
    stalled = team.apply("orders", "QueueConflict", consumer=SIDECAR)
    assert kstatus(stalled) == "Failed"
    assert "spec.queue.type" in message(stalled)
    assert "not replicated" in message(team.apply("orders", consumer=SIDECAR, queue={"type": "classic"}))
    team.wait("orders", backlog=3)


def test_an_exchange_of_another_type_is_a_conflict(team):
    team.vhost.put("exchanges", "shop", type="direct")
    stalled = team.apply("orders", "ExchangeConflict", queue=bound("a"))
    assert "spec.queue.bindings[0].exchangeType" in message(stalled)


def test_an_external_queue_is_awaited_and_its_bindings_left_alone(team):
    assert kstatus(team.apply("orders", "QueueNotFound", queue={"external": True})) == "InProgress"
    assert team.vhost.names("queues") == set()
    team.vhost.declare("orders")
    team.vhost.bind("amq.topic", "#", "orders")
    team.wait("orders")
    assert team.vhost.bindings("orders") == {("amq.topic", "#")}


def test_the_order_of_applying_does_not_matter(bare_team):
    team = bare_team
    credentials, broker = team.broker()
    team.vhost.api("DELETE", "vhosts", team.vhost.name)
    assert kstatus(team.apply("orders", "BrokerNotFound")) == "InProgress"
    team.kubectl.apply(broker)
    assert kstatus(team.wait("orders", "SecretNotFound")) == "InProgress"
    team.kubectl.apply(credentials)
    assert kstatus(team.wait("orders", "VhostNotFound")) == "InProgress"
    team.vhost.api("PUT", "vhosts", team.vhost.name, body={})
    assert kstatus(team.wait("orders")) == "Current"


def test_whatever_is_removed_or_changed_by_hand_comes_back_with_an_event(team):
    team.kubectl.apply(policy("plain", maxRetries=1), policy("other", consumer=SIDECAR))
    team.apply("orders", queue=bound("a"), consumer=SIDECAR)
    team.wait("plain")
    for key, kind, reason in (("a", "topic", "Reconciled"), ("b", "direct", "ExchangeConflict")):
        binding = {"exchange": "amq.topic", "exchangeType": kind, "routingKey": key}
        team.apply("stalled", reason, queue={"bindings": [binding]}, consumer=SIDECAR)
    team.wait("other")
    vhost, queues, login = team.vhost, team.vhost.names("queues"), team.login("orders")

    team.kubectl("delete", "secret", "other-poisonpolicy")
    team.kubectl.patch("secret", "orders-poisonpolicy", {"stringData": {"settings.json": "{}"}})
    vhost.delete("queues", "orders.dlq")
    vhost.delete("exchanges", "shop")
    vhost.delete("queues", "stalled")
    vhost.api("DELETE", "users", team.login("stalled")[0])
    vhost.delete("policies", "plain.poison.work")
    vhost.api("PUT", "users", login[0], body={"password": "changed", "tags": "administrator"})

    def repaired():
        events = " ".join(team.events("DriftRepaired"))
        for part in ("queue orders.dlq", "exchange shop", "policy plain.poison.work", f"user {login[0]}"):
            assert f"{part};" in events or f"{part}." in events
        assert "queue stalled;" in events and f"user {team.namespace}.stalled." in events
        return "Secret other-poisonpolicy" in events and "Secret orders-poisonpolicy" in events

    eventually(repaired, timeout=60, interval=0.5)
    assert (vhost.names("queues"), vhost.bindings("orders")) == (queues, {("shop", "a")})
    assert vhost.api("GET", "users", login[0])["tags"] != ["administrator"]
    # As the last spec that was not refused had it.
    assert vhost.bindings("stalled") == {("amq.topic", "a")}
    team.wait("stalled", "ExchangeConflict")
    for name in ("orders", "other", "stalled"):
        assert Settings.from_json(team.secret(name)["settings.json"]).policy == name
        with vhost.channel(*team.login(name)) as channel:
            channel.basic_publish(f"{name}.poison", f"{name}.poison.dead", b"", mandatory=True)


def test_a_secret_that_is_not_ours_is_never_touched(team):
    team.kubectl.apply(secret("orders-poisonpolicy", theirs="1"))
    assert kstatus(team.apply("orders", "SecretConflict", consumer=SIDECAR)) == "Failed"
    team.apply("orders")
    assert team.secret("orders") == {"theirs": "1"}


def test_a_policy_can_name_its_sidecars_user_where_the_operator_may_not_make_one(bare_team):
    team, name = bare_team, f"maker-{bare_team.namespace}"
    team.vhost.api("PUT", "users", name, body={"password": "p@ss/wörd %", "tags": "policymaker"})
    team.kubectl.apply(
        secret("rabbitmq-credentials", username=name, password="p@ss/wörd %\n"),
        secret("app", username="app", password="secret"),
        team.broker()[1],
    )
    assert "virtual host" in message(team.wait("rabbitmq", "PermissionDenied", kind="mb"))
    team.vhost.api("PUT", "permissions", team.vhost.name, name, body=EVERYTHING)
    team.wait("rabbitmq", kind="mb")
    assert "credentialsSecret" in message(team.apply("orders", "PermissionDenied", consumer=SIDECAR))
    team.apply("orders", consumer=SIDECAR | {"credentialsSecret": {"name": "app"}})
    assert team.login("orders") == ("app", "secret")
    # This user sees only its own connections, which says nothing of the sidecars.
    team.wait("orders", "CountsUnknown", condition="Sidecars", deadLetters=0)


def test_deleting_a_policy_keeps_every_queue_and_message_and_removes_its_user(team):
    team.apply("orders", queue=bound("a", "b"), consumer=SIDECAR)
    login, queues = team.login("orders"), team.vhost.names("queues")
    elsewhere = f"{team.namespace}.orders.another-installation"
    team.vhost.api("PUT", "users", elsewhere, body={"password": "x", "tags": "poisonpolicy-another"})
    for queue in queues:
        team.vhost.publish("", queue)

    team.kubectl("delete", "pp", "orders")
    eventually(lambda: login[0] not in team.vhost.users())
    with pytest.raises(ProbableAuthenticationError), team.vhost.channel(*login):
        pass
    assert elsewhere in team.vhost.users()
    assert {team.vhost.ready(queue) for queue in queues} == {1}

    team.apply("orders", queue=bound("b"), consumer=SIDECAR)
    team.wait("orders", deadLetters=1, backlog=1)
    assert team.vhost.bindings("orders") == {("shop", "b")}


def test_deletion_policy_delete_removes_the_queues_unless_it_was_taken_back(team, operator):
    for name in ("gone", "kept"):
        team.apply(name, consumer=SIDECAR, deletionPolicy="Delete")
    operator.stop()
    team.kubectl.apply(policy("kept", consumer=SIDECAR))
    team.kubectl("delete", "pp", "--all", "--wait=false")
    operator.start()
    eventually(lambda: team.kubectl.get("pp")["items"] == [])
    assert {name.partition(".")[0] for name in team.vhost.names("queues")} == {"kept"}
    eventually(lambda: not any(name.startswith(team.namespace) for name in team.vhost.users()))


def test_deletion_does_not_wait_for_a_broker_that_is_gone(team):
    team.apply("orders", consumer=SIDECAR, deletionPolicy="Delete")
    username, _ = team.login("orders")
    team.kubectl("delete", "secret", "rabbitmq-credentials")
    team.kubectl("delete", "pp", "orders", "--timeout=60s")
    assert "orders" in team.vhost.names("queues")
    eventually(lambda: username not in team.vhost.users())
