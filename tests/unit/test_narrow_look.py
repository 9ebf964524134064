"""A narrow look is trusted only where it gives the plan that a full look would."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.topology import narrow
from poisonpolicy.topology.objects import User
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.planner import plan
from poisonpolicy.topology.users import Users
from tests.support.topology import policy_of
from tests.unit.test_planner import after, foreign_policies, policies, specs

USERS = Users("tests", "/")


def narrowly(policy, full, seen_before=None):
    """What a narrow look would show, or None if it is not to be trusted."""
    named = narrow.names_of([policy], USERS, seen_before or ())
    outbound = {it for name in named.private_exchanges for it in full.bindings_from[name]}
    queues = {*named.queues, *(it.destination for it in outbound)}
    seen = replace(
        full,
        queues={name: it for name, it in full.queues.items() if name in queues},
        exchanges={name: it for name, it in full.exchanges.items() if name in named.exchanges},
        users={name: it for name, it in full.users.items() if name in named.users},
        bindings=frozenset(outbound | {it for it in full.bindings if it.destination in queues}),
    )
    return seen if narrow.shows_all(policy, seen, USERS, seen_before) else None


@given(
    policies,
    st.sampled_from(["orders", "refunds"]),
    specs,
    st.integers(0, 30),
    st.booleans(),
    foreign_policies,
)
def test_whatever_another_policy_has_left_a_new_ones_plan_is_the_same(
    policy, name, earlier, taken, released, foreign
):
    full = Observed(policies=foreign)
    full = after(full, plan(policy_of(name, earlier), full)[:taken])
    full = replace(full, claims={}) if released else full
    seen = narrowly(policy, full)
    assert (seen is None) == (name == "orders" and taken > released)
    assert seen is None or plan(policy, seen) == plan(policy, full)


@given(st.lists(policies, min_size=2, max_size=5), foreign_policies)
def test_edit_after_edit_gets_the_same_plan_with_no_full_look_between(history, foreign):
    full, seen_before = Observed(policies=foreign), None
    for policy in history:
        seen = narrowly(policy, full, seen_before)
        assert set(map(repr, plan(policy, seen))) == set(map(repr, plan(policy, full)))
        seen_before = [it.name for it in seen.private_queues["orders"]]
        full = after(full, plan(policy, seen))


def test_an_earlier_user_a_claim_on_the_dead_letter_queue_or_a_rival_needs_the_full_look():
    policy, rival = policy_of("orders", {}), policy_of("rival", {"deadLetter": {"queue": "orders.dlq"}})
    user, claimed = USERS.name("default", "orders"), after(Observed(), plan(rival, Observed())[:1])
    assert narrowly(policy, Observed())
    assert not narrowly(policy, Observed(users={user: User(user, ())}))
    assert not narrowly(policy, claimed)
    assert not narrowly(policy, after(claimed, plan(policy, Observed())), seen_before=())
    assert not narrow.stand_alone([policy], [rival, policy])
