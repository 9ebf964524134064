"""Properties of the planner, over any sequence of edits and interruptions."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.api.status import NotReadyError
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.objects import (
    Binding,
    BrokerPolicy,
    Claim,
    Exchange,
    Put,
    Queue,
    Remove,
    RemoveIfIdle,
)
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.planner import as_last_planned, plan, restore, retire, teardown
from poisonpolicy.topology.routing import topic_matches
from tests.support.topology import policy_of

NAMES = Names("orders")

bindings = st.fixed_dictionaries(
    {"exchange": st.sampled_from("ab"), "routingKey": st.sampled_from(["x", "y", "#"])}
)
specs = st.fixed_dictionaries(
    {
        "maxRetries": st.integers(0, 30),
        "queue": st.fixed_dictionaries({"bindings": st.lists(bindings, max_size=3)}),
    },
    optional={
        "consumer": st.fixed_dictionaries(
            {"port": st.just(80), "backoff": st.lists(st.sampled_from(["0s", "1s", "60s", "1m"]), max_size=3)}
        ),
        "deadLetter": st.fixed_dictionaries(
            {"exchange": st.just("dlx"), "routingKey": st.sampled_from(["", "k"])}
        ),
    },
)
policies = specs.map(lambda spec: policy_of("orders", spec))
foreign_policies = st.lists(
    st.builds(
        BrokerPolicy,
        name=st.sampled_from(["theirs", "also-theirs"]),
        pattern=st.sampled_from([".*", "^orders$", "dlq", "wait"]),
        definition=st.fixed_dictionaries(
            {"federation-upstream": st.just("kept")},
            optional={key: st.just(1) for key in ("message-ttl", "expires", "max-length", "delivery-limit")},
        ),
        priority=st.sampled_from([0, 5, 2_000_000]),
    ),
    unique_by=(lambda policy: policy.name, lambda policy: policy.priority),
    max_size=2,
)


def after(observed, steps):
    """What a look would show once the steps are taken."""
    for step in steps:
        target, put = step.target, isinstance(step, Put)
        if isinstance(target, Binding):
            ends = observed.exchanges if target.to_exchange else observed.queues
            assert target.source in observed.exchanges and target.destination in ends
            observed = replace(
                observed, bindings=(observed.bindings - {target}) | ({target} if put else set())
            )
        elif isinstance(target, BrokerPolicy):
            assert target.definition
            others = [it for it in observed.policies if it.name != target.name]
            observed = replace(observed, policies=[*others, target] if put else others)
        else:
            field = {Exchange: "exchanges", Queue: "queues", Claim: "claims"}[type(target)]
            name = target.queue if isinstance(target, Claim) else target.name
            others = {key: it for key, it in getattr(observed, field).items() if key != name}
            observed = replace(observed, **{field: others | ({name: target} if put else {})})
    return observed


@given(st.lists(st.tuples(policies, st.integers(0, 30)), max_size=4), policies, foreign_policies)
def test_one_pass_converges_whatever_edits_were_interrupted_before(history, last, foreign):
    observed = Observed(policies=foreign)
    for policy, taken in history:
        observed = after(observed, plan(policy, observed)[:taken])
    steps = plan(last, observed)
    assert not any(isinstance(it, Remove) and isinstance(it.target, Queue | Exchange) for it in steps)
    observed = after(observed, steps)
    assert plan(last, observed) == []
    assert observed.bindings == after(Observed(), plan(last, Observed())).bindings
    assert all(it in observed.policies for it in foreign)


@given(policies, policies)
def test_no_route_of_a_message_is_missing_at_any_step_of_an_edit(first, second):
    observed = after(Observed(), plan(first, Observed()))
    for step in plan(second, observed):
        observed = after(observed, [step])
        assert {NAMES.dead_key, NAMES.due, NAMES.backstop_key} <= {it.key for it in observed.bindings}
    if second.spec.consumer:
        assert [it.destination for it in observed.bindings if it.key == NAMES.dead_key] == ["orders.dlq"]


@given(policies, foreign_policies)
def test_no_foreign_policy_is_left_able_to_drop_a_message_and_its_other_keys_are_kept(policy, foreign):
    observed = after(Observed(policies=foreign), plan(policy, Observed(policies=foreign)))
    for name in observed.queues:
        matching = sorted(
            (it for it in observed.policies if re.search(it.pattern, name)), key=lambda it: it.priority
        )
        in_effect = matching[-1].definition if matching else {}
        assert ("federation-upstream" in in_effect) == any(it in foreign for it in matching)
        harmful = (
            {"expires"} if name == "orders" else {"expires", "message-ttl", "max-length", "delivery-limit"}
        )
        # The relay's own TTL is the least there is.
        assert not (harmful - ({"message-ttl"} if ".copy." in name else set())) & in_effect.keys()


@given(st.sampled_from([None, 0, 1]), st.booleans(), st.booleans())
def test_a_retired_queue_goes_only_once_it_is_unbound_settled_and_known_to_be_empty(
    messages, unbound, settled
):
    old, new = (policy_of("orders", {"consumer": {"port": 80, "backoff": [it]}}) for it in ("1s", "2s"))
    observed = after(Observed(), plan(old, Observed()))
    observed = after(observed, plan(new, observed) if unbound else [])
    retired = replace(observed.queues[NAMES.wait(1000)], messages=messages)
    steps = retire(new, after(observed, [Put(retired)]), [retired.name] if settled else [])
    assert steps == ([RemoveIfIdle(retired)] if messages == 0 and unbound and settled else [])


def test_a_delivery_limit_of_minus_one_is_adopted_only_where_it_means_no_limit():
    queues = {"orders.dlq": Queue("orders.dlq", "quorum", {"x-delivery-limit": -1})}
    assert plan(policy_of("orders", {}), Observed(4, queues=queues))
    with pytest.raises(NotReadyError, match="x-delivery-limit = -1"):
        plan(policy_of("orders", {}), Observed(3, queues=queues))


@pytest.mark.parametrize("pattern", ["^[[:alpha:]]+$", r"orders\K"])
def test_a_pattern_that_cannot_be_read_is_not_guessed_at(pattern):
    with pytest.raises(NotReadyError, match="policy theirs"):
        plan(policy_of("orders", {}), Observed(policies=[BrokerPolicy("theirs", pattern, {"expires": 1}, 0)]))


@given(st.lists(st.sampled_from("ab*#"), max_size=5), st.lists(st.sampled_from("ab"), max_size=5))
def test_topic_patterns_match_word_by_word(pattern, words):
    expression = "".join({"*": ".", "#": ".*"}.get(part, part) for part in pattern)
    assert topic_matches(".".join(pattern), ".".join(words)) == bool(re.fullmatch(expression, "".join(words)))


@given(policies, policies, foreign_policies, st.data())
def test_whatever_goes_missing_under_a_refused_spec_is_restored_as_it_was(good, refused, foreign, data):
    before = Observed(policies=foreign)
    before = after(before, plan(good, before))
    gone = data.draw(st.sets(st.sampled_from(sorted([*before.queues, *before.exchanges]))))
    damaged = replace(
        before,
        queues={name: it for name, it in before.queues.items() if name not in gone},
        exchanges={name: it for name, it in before.exchanges.items() if name not in gone},
        bindings=frozenset(it for it in before.bindings if not {it.source, it.destination} & gone),
        policies=foreign,
    )
    assert after(damaged, restore(as_last_planned(refused, damaged), damaged)) == before


def test_a_dead_letter_queue_is_not_restored_under_an_operator_policy_that_would_empty_it():
    policy = policy_of("orders", {"queue": {"bindings": [{"exchange": "shop", "routingKey": "#"}]}})
    observed = Observed(operator_policies=[BrokerPolicy("cap", "dlq", {"message-ttl": 1}, 0)])
    restored = after(observed, restore(policy, observed))
    assert restored.queues.keys() == {"orders"}
    assert Binding("shop", "#", "orders") in restored.bindings


@pytest.mark.parametrize(
    ("spec", "kept"),
    [
        ({}, set()),
        ({"queue": {"external": True}}, {"orders"}),
        ({"deadLetter": {"queue": "b"}}, {"orders.dlq"}),
    ],
)
def test_teardown_spares_a_queue_that_has_been_given_up_since_it_was_created(spec, kept):
    observed = after(Observed(), plan(policy_of("orders", {}), Observed()))
    assert after(observed, teardown(policy_of("orders", spec), observed)).queues.keys() == kept
