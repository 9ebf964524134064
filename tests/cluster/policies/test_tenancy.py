"""One broker, several namespaces."""

from itertools import count

from poisonpolicy.topology.tenancy import claim_parameter
from tests.support.health import kstatus
from tests.support.policies import COUNTS, SIDECAR, message, policy, secret
from tests.support.waiting import eventually


def grant(team, guest, **names):
    team.kubectl.apply(*team.broker(access=[{"namespaces": [guest.namespace], **names}] if names else []))
    return {"name": "rabbitmq", "namespace": team.namespace}


def test_another_namespace_needs_a_grant_for_every_name(team, guest):
    spec = {
        "broker": grant(team, guest),
        "queue": {"name": "shop.orders", "bindings": [{"exchange": "shop", "routingKey": "#"}]},
        "deadLetter": {"queue": "failed", "exchange": "shop.dlx"},
        "consumer": SIDECAR,
    }
    assert kstatus(guest.apply("orders", "AccessDenied", **spec)) == "Failed"
    granted = {"queues": ["other"]}
    for name, field, patterns in (
        ("shop.orders", "queues", ["shop.*"]),
        ("failed", "queues", ["shop.*", "failed"]),
        ("shop", "exchanges", ["shop"]),
        ("shop.dlx", "deadLetterExchanges", ["*.dlx"]),
    ):
        grant(team, guest, **granted)
        expected = f"may not use {name}. Ask for it to be added to {field} "
        eventually(lambda expected=expected: expected in message(guest.read("orders")))
        assert team.vhost.names("queues") == set()
        granted[field] = patterns
    grant(team, guest, **granted)
    guest.wait("orders")
    username, _ = guest.login("orders")

    grant(team, guest, **granted | {"exchanges": []})
    guest.wait("orders", "AccessDenied", deadLetters=0)
    assert team.vhost.bindings("shop.orders") == set()
    assert username in team.vhost.users()

    grant(team, guest)
    eventually(lambda: username not in team.vhost.users())
    guest.wait("orders", "AccessDenied", **dict.fromkeys(COUNTS))


def test_a_user_does_not_outlive_its_policy_in_another_of_the_same_name(team, guest, operator):
    broker = grant(team, guest, queues=["*"])
    guest.kubectl.apply(policy("same", broker=broker, consumer=SIDECAR))
    guest.apply("moved", broker=broker, consumer=SIDECAR)
    guest.wait("same")
    username, _ = guest.login("moved")
    # So that the operator never sees the names unused.
    operator.stop()
    guest.kubectl("delete", "pp", "--all", "--cascade=orphan")
    guest.kubectl.apply(policy("moved", consumer=SIDECAR), policy("same", broker=broker, consumer=SIDECAR))
    operator.start()
    eventually(lambda: username not in team.vhost.users())
    guest.wait("same")
    with team.vhost.channel(*guest.login("same")) as channel:
        assert channel.basic_get("same")[0] is None


def test_a_policy_reads_secrets_from_its_own_namespace_only(team, guest):
    consumer = SIDECAR | {"credentialsSecret": {"name": "rabbitmq-credentials"}}
    waiting = guest.apply(
        "orders", "SecretNotFound", broker=grant(team, guest, queues=["*"]), consumer=consumer
    )
    assert f"{guest.namespace}/rabbitmq-credentials" in message(waiting)
    guest.kubectl.apply(secret("rabbitmq-credentials", username="own", password="own"))
    guest.wait("orders")
    assert guest.login("orders") == ("own", "own")


def test_the_older_policy_wins_a_queue_and_no_dead_letter_queue_is_shared(bare_team):
    team = bare_team
    older = team.apply("older", "BrokerNotFound", queue={"name": "orders"})

    def created_later():
        probe = team.kubectl.create(policy("probe"), dry_run=True)
        return probe["metadata"]["creationTimestamp"] > older["metadata"]["creationTimestamp"]

    eventually(created_later)
    team.kubectl.apply(
        policy("a-rival", queue={"name": "orders"}),
        policy("a-sharer", deadLetter={"queue": "orders.dlq"}),
        *team.broker(),
    )
    team.wait("older")
    for name in ("a-rival", "a-sharer"):
        assert f"{team.namespace}/older" in message(team.wait(name, "QueueClaimed", deadLetters=None))
    team.kubectl("delete", "pp", "a-sharer", "older")
    team.wait("a-rival")


def test_a_claim_holds_across_message_brokers_and_outlives_its_policy(team, guest):
    team.apply("orders")
    guest.kubectl.apply(*guest.broker())
    guest.apply("orders", "QueueClaimed")
    team.kubectl("delete", "pp", "orders")
    parameter = claim_parameter(team.vhost.name, "orders")
    # Edits, so as not to wait for the next drift check.
    retries = count(4)
    eventually(
        lambda: (
            f"clear_global_parameter {parameter}"
            in message(guest.apply("orders", "QueueClaimed", maxRetries=next(retries)))
        )
    )
    team.vhost.api("DELETE", "global-parameters", parameter)
    guest.wait("orders")
