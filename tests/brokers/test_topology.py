"""What the planner's topology does with messages, on a real broker."""

import uuid
from dataclasses import replace

import pytest
from pika.exceptions import ChannelClosedByBroker, UnroutableError

from poisonpolicy.api.settings import SETTINGS_KEY, Settings
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.narrow import names_of
from poisonpolicy.topology.planner import ignored_policies, plan, retire, teardown
from poisonpolicy.topology.users import Users
from tests.support.management import Vhost
from tests.support.topology import admin_of, policy_of, provision
from tests.support.waiting import eventually, eventually_async

ORDERS = Names("orders")
SIDECAR = {"consumer": {"port": 8080, "backoff": ["100ms"]}}
SHARED = {"deadLetter": {"exchange": "shop.dlx", "routingKey": "failed.orders"}}


@pytest.fixture
def vhost(rabbitmq):
    vhost = Vhost(rabbitmq, f"topology/{uuid.uuid4().hex}")
    vhost.api("PUT", "vhosts", vhost.name, body={})
    yield vhost
    vhost.api("DELETE", "vhosts", vhost.name)


async def converge(vhost, spec):
    """Provision `orders`, and check that a second pass would find nothing to do."""
    secret = await provision(vhost.rabbitmq, "orders", spec, vhost.name)
    async with admin_of(vhost.rabbitmq, vhost.name) as admin:
        policy, observed = policy_of("orders", spec), await admin.observe()
    assert plan(policy, observed) == ignored_policies(policy, observed) == []
    if secret:
        password = secret["password"].decode()
        assert Users("tests", vhost.name).plan(policy, password, observed, new_password=False) == []
    return secret


async def refusal(vhost, spec):
    before = vhost.names("queues")
    with pytest.raises(NotReadyError) as caught:
        await converge(vhost, spec)
    assert vhost.names("queues") == before
    return caught.value


def holds(vhost, queue, count):
    eventually(lambda: vhost.ready(queue) == count)


def bound(*keys):
    return {"queue": {"bindings": [{"exchange": "shop", "routingKey": key} for key in keys]}}


async def test_a_new_policy_with_a_sidecar_needs_no_broker_policy(vhost):
    secret = await converge(vhost, {"consumer": {"port": 80, "backoff": ["0s", "60s", "1m", "1s"]}})
    waits = {"orders.poison.wait.1s", "orders.poison.wait.1m"}
    assert vhost.names("queues") == {"orders", "orders.dlq", ORDERS.due, ORDERS.suspects, *waits}
    assert vhost.names("policies") == set()
    assert Settings.from_json(secret[SETTINGS_KEY]).rules.backoff_ms == (0, 60_000, 60_000, 1000)


async def test_a_wait_queue_expires_to_the_due_queue(vhost):
    await converge(vhost, SIDECAR)
    vhost.publish(ORDERS.exchange, ORDERS.wait(100), 3)
    holds(vhost, ORDERS.due, 3)


@pytest.mark.parametrize("kind", ["quorum", "classic"])
@pytest.mark.parametrize("adopted", [False, True])
async def test_a_rejected_message_lands_in_the_dead_letter_queue(vhost, kind, adopted):
    if adopted:
        vhost.declare("orders", kind)
    await converge(vhost, SIDECAR | {"queue": {"type": kind}})
    for queue in ("orders", ORDERS.due, ORDERS.suspects):
        vhost.publish("", queue)
        assert vhost.fail_all(queue, requeue=False) == 1
    holds(vhost, "orders.dlq", 3)


async def test_strict_ordering_gets_one_active_consumer_and_a_journal(vhost):
    await converge(vhost, {"consumer": {"port": 80, "ordering": "Strict"}})
    assert vhost.api("GET", "queues", vhost.name, "orders")["arguments"]["x-single-active-consumer"] is True
    vhost.publish(ORDERS.exchange, ORDERS.head)
    holds(vhost, ORDERS.head, 1)


async def test_a_sidecars_user_can_touch_only_its_own_queues(vhost):
    secret = await converge(vhost, SIDECAR)
    vhost.declare("ordersXpoison.due")
    login = secret["username"].decode(), secret["password"].decode()
    with vhost.channel(*login) as channel:
        channel.basic_publish(ORDERS.exchange, ORDERS.suspects, b"", mandatory=True)
        assert channel.queue_declare(ORDERS.suspects, passive=True).method.message_count == 1
        assert channel.basic_get("orders")[0] is None
    for forbidden in (
        lambda channel: channel.basic_get("orders.dlq"),
        lambda channel: channel.basic_get("ordersXpoison.due"),
        lambda channel: channel.basic_publish("", "orders", b""),
        lambda channel: channel.queue_delete("orders"),
    ):
        with vhost.channel(*login) as channel, pytest.raises(ChannelClosedByBroker, match="ACCESS_REFUSED"):
            forbidden(channel)


@pytest.mark.parametrize("limits", [(0, 2), (30, 1)])
async def test_with_no_consumer_the_broker_enforces_max_retries_and_follows_edits(vhost, limits):
    for dead, limit in enumerate(limits, 1):
        await converge(vhost, {"maxRetries": limit})
        vhost.publish("", "orders")
        assert vhost.fail_all("orders", requeue=True) == limit + 1
        holds(vhost, "orders.dlq", dead)


async def test_a_named_exchange_gets_one_copy_with_or_without_a_sidecar(vhost):
    await converge(vhost, SIDECAR | SHARED)
    vhost.declare("audit")
    vhost.bind("shop.dlx", "failed.orders", "audit")
    vhost.publish(ORDERS.exchange, "failed.orders")
    holds(vhost, "audit", 1)
    assert vhost.ready("orders.dlq") == 0

    await converge(vhost, SHARED)
    vhost.publish("", "orders")
    vhost.fail_all("orders", requeue=False)
    holds(vhost, "audit", 2)
    holds(vhost, "orders.dlq", 1)


async def test_a_copy_that_would_loop_or_double_is_refused(vhost):
    looping = bound("#") | {"deadLetter": {"exchange": "shop"}}
    assert "without end" in (await refusal(vhost, SIDECAR | looping)).message
    vhost.declare("orders.dlq")
    vhost.put("exchanges", "shop.dlx", type="fanout")
    vhost.bind("shop.dlx", "", "orders.dlq")
    assert "twice" in (await refusal(vhost, SIDECAR | SHARED)).message


async def test_a_removed_binding_goes_and_someone_elses_stays(vhost):
    await converge(vhost, bound("a.*", "b/é %2F~_#", ""))
    vhost.bind("shop", "by.hand", "orders")
    await converge(vhost, bound("a.*", "c"))
    assert vhost.bindings("orders") == {("shop", "a.*"), ("shop", "c"), ("shop", "by.hand")}


async def test_odd_characters_in_names_stay_text(vhost):
    name = "é $(x)+[a]|%2F/?#\\ 注文"
    secret = await converge(vhost, {"queue": {"name": name}} | SIDECAR)
    with vhost.channel(secret["username"].decode(), secret["password"].decode()) as channel:
        channel.basic_publish(Names(name).exchange, Names(name).dead_key, b"", mandatory=True)
        assert channel.basic_get(name)[0] is None
    await converge(vhost, {"queue": {"name": name}, "maxRetries": 1})
    vhost.publish("", name)
    assert vhost.fail_all(name, requeue=True) == 2


async def test_a_retired_wait_queue_is_unbound_at_once_and_kept_while_a_message_is_stuck_in_it(vhost):
    await converge(vhost, SIDECAR)
    # With no due queue the message expires but cannot leave, and a passive declare does not show it.
    vhost.delete("queues", ORDERS.due)
    vhost.publish(ORDERS.exchange, ORDERS.wait(100))
    edited = {"consumer": {"port": 8080, "backoff": ["1s"]}}
    async with admin_of(vhost.rabbitmq, vhost.name) as admin:

        async def counted():
            return (await admin.counted_queues())[ORDERS.wait(100)].messages == 1 and vhost.ready(
                ORDERS.wait(100)
            ) == 0

        await eventually_async(counted)
        await converge(vhost, edited)
        with pytest.raises(UnroutableError):
            vhost.publish(ORDERS.exchange, ORDERS.wait(100))
        await admin.apply(retire(policy_of("orders", edited), await admin.observe(), [ORDERS.wait(100)]))
    assert ORDERS.wait(100) in vhost.names("queues") or vhost.ready(ORDERS.due) == 1


async def test_switching_the_consumer_off_and_on_loses_nothing(vhost):
    await converge(vhost, {"consumer": {"port": 80, "backoff": ["3s"]}})
    for key, count in ((ORDERS.due, 150), (ORDERS.suspects, 2), (ORDERS.wait(3000), 3)):
        vhost.publish(ORDERS.exchange, key, count)

    async def all_back():
        await converge(vhost, {})
        return vhost.ready("orders") == 155

    await eventually_async(all_back, interval=0.5)
    await converge(vhost, SIDECAR)
    assert (vhost.ready("orders"), vhost.ready("orders.dlq")) == (155, 0)
    assert vhost.names("policies") == set()


async def test_adoption_keeps_messages_arguments_and_the_old_policys_settings(vhost):
    vhost.declare("orders", max_length_bytes=10**6)
    vhost.put("policies", "theirs", pattern="^orders$", definition={"max-length": 500}, priority=2_000_000)
    vhost.publish("", "orders", 5)
    await converge(vhost, SIDECAR)
    assert vhost.ready("orders") == 5
    vhost.declare("orders", max_length_bytes=10**6)

    def in_effect():
        return vhost.api("GET", "queues", vhost.name, "orders").get("effective_policy_definition") or {}

    eventually(lambda: {"max-length": 500, "delivery-limit": 1_000_000}.items() <= dict(in_effect()).items())


async def test_a_queue_with_its_own_dead_letter_route_is_adopted_if_that_leads_to_the_dead_letter_queue(
    vhost,
):
    vhost.put("exchanges", "old.dlx", type="direct")
    vhost.declare("orders", dead_letter_exchange="old.dlx", dead_letter_routing_key="dead")
    assert "x-dead-letter-exchange" in (await refusal(vhost, {})).message
    vhost.declare("orders.dlq", "classic")
    vhost.bind("old.dlx", "dead", "orders.dlq")
    await converge(vhost, {"maxRetries": 1})
    vhost.publish("", "orders")
    assert vhost.fail_all("orders", requeue=True) == 2
    holds(vhost, "orders.dlq", 1)


@pytest.mark.parametrize(
    ("queue", "arguments", "spec", "named"),
    [
        ("orders", {"kind": "classic"}, SIDECAR, "spec.queue.type"),
        ("orders", {"delivery_limit": 5}, SIDECAR, "x-delivery-limit"),
        ("orders", {"delivery_limit": 1}, {"maxRetries": 3}, "x-delivery-limit"),
        ("orders", {}, {"consumer": {"port": 80, "ordering": "Strict"}}, "spec.consumer.ordering"),
        ("orders.dlq", {"message_ttl": 1000}, {}, "x-message-ttl"),
    ],
)
async def test_a_conflict_names_the_field_and_changes_nothing(vhost, queue, arguments, spec, named):
    vhost.declare(queue, **arguments)
    error = await refusal(vhost, spec)
    assert error.reason is Reason.QUEUE_CONFLICT
    assert named in error.message


async def test_a_broad_policy_cannot_eat_dead_letters_or_retries(vhost):
    eating = {"message-ttl": 1, "max-length": 1, "overflow": "drop-head", "delivery-limit": 1}
    vhost.put("policies", "broad", pattern=".*", definition=eating, priority=5)
    await converge(vhost, {"consumer": {"port": 80, "backoff": ["1h", "500ms"]}})
    assert len(vhost.names("policies")) == 3
    for key in (ORDERS.dead_key, ORDERS.wait(3_600_000), ORDERS.suspects, ORDERS.wait(500)):
        vhost.publish(ORDERS.exchange, key, 5)
    holds(vhost, ORDERS.due, 5)
    assert [vhost.ready(it) for it in ("orders.dlq", ORDERS.wait(3_600_000), ORDERS.suspects)] == [5, 5, 5]

    vhost.delete("policies", "broad")
    await converge(vhost, {"consumer": {"port": 80, "backoff": ["1h", "500ms"]}})
    assert vhost.names("policies") == set()


@pytest.mark.parametrize("adopted", [False, True])
async def test_fifty_peeks_lose_no_dead_letter_whatever_the_default_limit(vhost, adopted):
    if adopted:
        vhost.declare("orders.dlq")
    else:
        vhost.put("policies", "strict", pattern="dlq", definition={"delivery-limit": 2})
    await converge(vhost, {})
    vhost.publish(ORDERS.exchange, ORDERS.dead_key)
    for _ in range(50):
        with vhost.channel() as channel:
            eventually(lambda: channel.basic_get("orders.dlq")[0], timeout=10, interval=0.01)
    holds(vhost, "orders.dlq", 1)


async def test_a_policy_of_ours_that_the_broker_does_not_apply_is_noticed(vhost):
    await converge(vhost, {})
    vhost.put("policies", "orders.poison.work", pattern="^orders$", definition={"max-age": "1h"})
    async with admin_of(vhost.rabbitmq, vhost.name) as admin:
        ignored = ignored_policies(policy_of("orders", {}), await admin.observe())
    assert [it.name for it in ignored] == ["orders.poison.work"]


async def test_a_deleted_policys_limit_does_not_stay_on_a_queue_that_now_holds_dead_letters(vhost):
    await provision(vhost.rabbitmq, "a-former", {"maxRetries": 0}, vhost.name)
    await converge(vhost, {"deadLetter": {"queue": "a-former"}})
    vhost.publish(ORDERS.exchange, ORDERS.dead_key)
    with vhost.channel() as channel:
        assert channel.basic_get("a-former")[0]
    holds(vhost, "a-former", 1)
    priorities = {it["name"]: it["priority"] for it in vhost.api("GET", "policies", vhost.name)}
    assert priorities["a-former.poison.work"] < max(priorities.values())


async def test_an_alternate_exchange_policy_cannot_hide_a_missing_dead_letter_queue(vhost):
    await converge(vhost, SIDECAR)
    vhost.declare("unrouted")
    vhost.bind("amq.fanout", "", "unrouted")
    vhost.put("policies", "catch-all", pattern=".*", definition={"alternate-exchange": "amq.fanout"})
    vhost.delete("queues", "orders.dlq")
    with pytest.raises(UnroutableError):
        vhost.publish(ORDERS.exchange, ORDERS.dead_key)


async def test_an_operator_policy_that_would_lose_messages_is_named(vhost):
    vhost.put("operator-policies", "cap", pattern=".*", definition={"message-ttl": 60_000})
    error = await refusal(vhost, SIDECAR)
    assert error.reason is Reason.UNSAFE_SETTINGS
    assert "operator policy cap sets message-ttl" in error.message


async def test_teardown_removes_only_what_was_created(vhost):
    vhost.declare("orders")
    vhost.publish("", "orders")
    spec = SIDECAR | bound("#")
    await converge(vhost, spec)
    async with admin_of(vhost.rabbitmq, vhost.name) as admin:
        await admin.apply(teardown(policy_of("orders", spec), await admin.observe()))
        assert (await admin.observe()).claims == {}
    assert (vhost.names("queues"), vhost.names("policies"), vhost.ready("orders")) == ({"orders"}, set(), 1)
    assert {it for it in vhost.names("exchanges") if it and not it.startswith("amq.")} == {"shop"}


async def test_a_narrow_look_shows_a_policys_own_objects_and_every_route_into_them(vhost):
    vhost.put("policies", "broad", pattern="dlq", definition={"message-ttl": 1})
    await converge(vhost, SIDECAR | SHARED | bound("a"))
    for exchange in ("far", "near"):
        vhost.put("exchanges", exchange, type="fanout")
    vhost.api("POST", "bindings", vhost.name, "e", "far", "e", "near", body={})
    vhost.bind("near", "", "orders.dlq")
    vhost.publish(ORDERS.exchange, ORDERS.due)
    edited, users = policy_of("orders", {}), Users("tests", vhost.name)
    user = users.name("default", "orders")

    async with admin_of(vhost.rabbitmq, vhost.name) as admin:
        full = await admin.observe()
        vhost.declare("unrelated")

        async def counted():
            seen = await admin.observe_named(names_of([edited], users, ()))
            return seen.queues[ORDERS.due].messages == 1 and seen

        seen = await eventually_async(counted)
    assert seen.queues["orders.dlq"].policy.startswith("orders.poison.guard.")
    assert {name: replace(it, messages=None) for name, it in seen.queues.items()} == {
        name: replace(it, messages=None) for name, it in full.queues.items()
    }
    assert (seen.bindings, seen.claims, seen.policies) == (full.bindings, full.claims, full.policies)
    assert seen.exchanges.keys() == {ORDERS.exchange, "shop", "near", "far"}
    assert (seen.users, seen.permissions) == ({user: full.users[user]}, {user: full.permissions[user]})
    assert plan(edited, seen) == plan(edited, full)
