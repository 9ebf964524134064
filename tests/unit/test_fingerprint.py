"""A policy is not planned again while the broker's fingerprint stays the same, so it must miss nothing."""

from dataclasses import fields, replace

import pytest

from poisonpolicy.topology.objects import Binding, BrokerPolicy, Claim, Exchange, Permissions, Queue, User
from poisonpolicy.topology.observed import Observed

LOOK = Observed(
    exchanges={"shop": Exchange("shop", "topic")},
    queues={"orders": Queue("orders", "quorum", {"x-queue-type": "quorum"}, messages=1, policy="")},
    bindings=frozenset([Binding("shop", "#", "orders")]),
    policies=[BrokerPolicy("theirs", ".*", {"expires": 1}, 0)],
    operator_policies=[BrokerPolicy("cap", ".*", {"expires": 1}, 0)],
    claims={"orders": Claim("orders", "orders.dlq", "shop", "orders")},
    users={"sidecar": User("sidecar", ("ours",), password_hash="hash")},
    permissions={"sidecar": Permissions("sidecar", "^$", "^$", "^$")},
)
# Counts matter only to retired queues, a handle only to a removal, and no look shows a password.
NO_CAUSE_FOR_A_STEP = {"messages", "handle", "password"}


def each_change():
    for part in fields(Observed):
        held = getattr(LOOK, part.name)
        if isinstance(held, int):
            yield part.name, replace(LOOK, **{part.name: held + 1})
            continue
        yield part.name, replace(LOOK, **{part.name: type(held)()})
        [one] = held.values() if isinstance(held, dict) else held
        for field in fields(one):
            changed = replace(one, **{field.name: False if field.name == "permanent" else "other"})
            now = dict.fromkeys(held, changed) if isinstance(held, dict) else type(held)([changed])
            yield field.name, replace(LOOK, **{part.name: now})


def test_every_field_of_every_object_shows():
    for name, changed in each_change():
        assert (changed.fingerprint == LOOK.fingerprint) == (name in NO_CAUSE_FOR_A_STEP), (name, changed)
    assert replace(LOOK, users=None).fingerprint != replace(LOOK, users={}).fingerprint


@pytest.mark.parametrize(
    ("name", "source", "shows"),
    [("reply", "shop", False), ("tap", "orders.poison", True), ("orders.poison.wait.1s", "shop", True)],
)
def test_a_clients_temporary_queue_shows_only_if_it_touches_a_private_name(name, source, shows):
    queues = LOOK.queues | {name: Queue(name, "classic", permanent=False)}
    later = replace(LOOK, queues=queues, bindings=LOOK.bindings | {Binding(source, "key", name)})
    assert (later.fingerprint != LOOK.fingerprint) == shows
