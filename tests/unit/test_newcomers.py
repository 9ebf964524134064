"""A narrow look is trusted only where it gives the plan that a full look would."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.topology import newcomers
from poisonpolicy.topology.objects import Binding, User
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.planner import plan
from poisonpolicy.topology.users import Users
from tests.support.topology import policy_of
from tests.unit.test_planner import after, foreign_policies, specs

USERS = Users("tests", "/")


def narrowly(policy, full):
    """What a narrow look would show, or None if it is not to be trusted."""
    named = newcomers.names_of([policy], USERS)
    seen = replace(
        full,
        queues={name: it for name, it in full.queues.items() if name in named.queues},
        exchanges={name: it for name, it in full.exchanges.items() if name in named.exchanges},
        users={name: it for name, it in full.users.items() if name in named.users},
        bindings=frozenset(),
    )
    return (
        seen if newcomers.stand_alone([policy], [policy]) and newcomers.are_unknown([policy], seen) else None
    )


@given(
    specs, st.sampled_from(["orders", "refunds"]), specs, st.integers(0, 30), st.booleans(), foreign_policies
)
def test_whatever_another_policy_has_left_the_plan_is_the_same(spec, name, earlier, taken, released, foreign):
    policy, full = policy_of("orders", spec), Observed(policies=foreign)
    full = after(full, plan(policy_of(name, earlier), full)[:taken])
    full = replace(full, claims={}) if released else full
    seen = narrowly(policy, full)
    assert (seen is None) == ("deadLetter" in spec or (name == "orders" and taken > released))
    assert seen is None or plan(policy, seen) == plan(policy, full)


def test_an_earlier_user_a_claim_on_the_dead_letter_queue_or_a_rival_needs_the_full_look():
    policy, rival = policy_of("orders", {}), policy_of("rival", {"deadLetter": {"queue": "orders.dlq"}})
    user = USERS.name("default", "orders")
    assert narrowly(policy, Observed(bindings=frozenset([Binding("a", "b", "c")])))
    assert not narrowly(policy, Observed(users={user: User(user, ())}))
    assert not narrowly(policy, after(Observed(), plan(rival, Observed())[:1]))
    assert not newcomers.stand_alone([policy], [rival, policy])
