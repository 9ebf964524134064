"""Grants and claims."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.topology.access import EvictedError, check_access
from poisonpolicy.topology.objects import Claim, Queue
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.tenancy import settle_claims
from tests.support.topology import policy_of


def rival(index, queue, dead_letters, namespace="default"):
    return policy_of(
        f"p{index}", {"queue": {"name": queue}, "deadLetter": {"queue": dead_letters}}, namespace
    )


@given(st.lists(st.permutations("abcde"), min_size=1, max_size=6))
def test_no_queue_has_two_holders_and_only_an_older_holder_makes_a_loser(names):
    policies = [rival(index, *each[:2]) for index, each in enumerate(names)]
    losers = settle_claims(policies, Observed(), "/", lambda _: True)
    held = set()
    for policy in policies:
        queues = {policy.queue, policy.dead_letter_queue}
        lost = ("default", policy.metadata.name) in losers
        assert lost == bool(queues & held)
        held |= set() if lost else queues


def test_an_older_policy_that_comes_late_does_not_displace_the_one_on_record():
    observed = Observed(claims={"a": Claim("a", "b", "default", "p1")})
    losers = settle_claims([rival(0, "a", "b"), rival(1, "a", "b")], observed, "/", lambda _: True)
    assert set(losers) == {("default", "p0")}


@pytest.mark.parametrize(
    ("namespace", "queue_left", "loses"),
    [("shop", True, False), ("other", True, True), ("other", False, False)],
)
def test_a_deleted_policys_claim_keeps_other_namespaces_out_while_a_queue_is_left(
    namespace, queue_left, loses
):
    queues = {"b": Queue("b", "quorum")} if queue_left else {}
    observed = Observed(queues=queues, claims={"a": Claim("a", "b", "shop", "deleted")})
    assert bool(settle_claims([rival(0, "b", "c", namespace)], observed, "/", lambda _: False)) == loses


@pytest.mark.parametrize(("pattern", "allowed", "refused"), [("a.*", "a.b", "axb"), ("[ab]?", "[ab]?", "ax")])
def test_only_a_star_is_special_in_a_grant(pattern, allowed, refused):
    rabbitmq = {"addresses": ["mq:1"], "managementUrl": "http://mq", "credentialsSecret": {"name": "a"}}
    spec = {"rabbitmq": rabbitmq, "access": [{"namespaces": ["team-*"], "queues": [pattern]}]}
    broker = MessageBroker.model_validate({"metadata": {"name": "mq"}, "spec": spec})
    check_access(policy_of("p", {"queue": {"name": allowed}}, "team-a"), broker)
    for queue, namespace in ((refused, "team-a"), (allowed, "my-team-a")):
        with pytest.raises(EvictedError):
            check_access(policy_of("p", {"queue": {"name": queue}}, namespace), broker)
