"""Kafka's names, claims and plans."""

import re
from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.api.topic import folded
from poisonpolicy.topology.kafka.claims import Claims, objection, wanted
from poisonpolicy.topology.kafka.objects import Configure, Create, Grow, Topic
from poisonpolicy.topology.kafka.planner import (
    Observed,
    check_adoption,
    differences,
    plan,
    teardown,
    topic_names,
)

DEFAULTS = {"cleanup.policy": "delete", "retention.ms": "604800000", "max.message.bytes": "1048588"}


def policy(called="orders", namespace="shop", dead=None, **topic):
    spec = {
        "broker": {"name": "kafka"},
        "topic": topic,
        "consumer": {"port": 80},
        "deadLetter": {"topic": dead},
    }
    return PoisonPolicy.model_validate({"metadata": {"name": called, "namespace": namespace}, "spec": spec})


def named(topic, group):
    return policy(name=topic, group=group)


@given(
    st.from_regex("[a-z][A-Za-z0-9._-]{0,248}", fullmatch=True),
    st.text(st.characters(min_codepoint=32, exclude_categories=["Cc", "Cs"]), min_size=1, max_size=60),
)
def test_derived_names_are_legal(topic, group):
    for name in topic_names(named(topic, group)):
        assert re.fullmatch("[A-Za-z0-9._-]{1,249}", name)


@given(st.sampled_from(["", "x" * 240]), st.text("ab._", min_size=3, max_size=8))
def test_no_way_to_split_a_text_into_topic_and_group_gives_the_names_of_another(start, text):
    splits = [(f"{start}t{text[:at]}", text[at + 1 :]) for at in range(len(text) - 1)]
    pairs = {
        (topic, variant)
        for topic, group in splits
        for variant in (group, folded(group), f"{group} ", f"{group}/")
    }
    names = [folded(name) for pair in pairs for name in topic_names(named(*pair))[1:]]
    assert len(set(names)) == len(names)


def test_a_plain_group_gives_plain_names():
    assert topic_names(named("shop.orders_v2", "billing-1"))[1:] == (
        "shop.orders_v2.billing-1.dlq",
        "shop.orders_v2.billing-1.replay",
    )


configs = st.fixed_dictionaries(
    {"max.message.bytes": st.sampled_from(["100", "1048588", "9000000", str(2**31 - 1)])},
    optional={
        "cleanup.policy": st.sampled_from(["delete", "compact", "compact,delete"]),
        "retention.bytes": st.sampled_from(["-1", "1000"]),
        "min.insync.replicas": st.sampled_from("1234"),
        "unclean.leader.election.enable": st.sampled_from(["true", "false"]),
    },
)
topics = st.none() | st.builds(
    Topic, st.just(""), st.integers(1, 4), st.integers(1, 4), configs.map(DEFAULTS.__or__)
)
specs = st.fixed_dictionaries(
    {"partitions": st.integers(1, 4), "allowPartitionGrowth": st.booleans()},
    optional={"replicationFactor": st.integers(1, 4), "config": st.just({"max.message.bytes": 5_000_000})},
)


def converge(subject, found, replicas):
    found = dict(found)
    for _ in range(4):
        if not (steps := plan(subject, Observed(found, replicas=replicas))):
            return found
        for step in steps:
            match step:
                case Create(name, partitions, copies, config):
                    assert name not in found
                    found[name] = Topic(name, partitions, copies, DEFAULTS | config)
                case Grow(name, partitions):
                    found[name] = replace(found[name], partitions=partitions)
                case Configure(name, config):
                    found[name] = replace(found[name], config=found[name].config | config)
                case _:
                    raise AssertionError(step)
    raise AssertionError("the plan does not come to an end")


@given(specs, st.tuples(topics, topics, topics), st.integers(1, 3))
def test_any_cluster_ends_with_our_topics_safe_and_its_source_untouched_but_for_consent(
    spec, existing, replicas
):
    subject = policy(**spec)
    names = topic_names(subject)
    before = {name: replace(it, name=name) for name, it in zip(names, existing, strict=True) if it}
    after = converge(subject, before, replicas)
    source, dead, replay = (after[name] for name in names)
    if old := before.get(source.name):
        grown = max(old.partitions, spec["partitions"]) if spec["allowPartitionGrowth"] else old.partitions
        assert source == replace(old, partitions=grown)
    said = " ".join(differences(subject, Observed(after)))
    assert ("partitions, not" in said) == (source.partitions != spec["partitions"])
    assert "None" not in said
    for topic in (dead, replay):
        assert (topic.config["cleanup.policy"], topic.config["retention.ms"]) == ("delete", "-1")
        assert topic.config.get("retention.bytes", "-1") == "-1"
        assert topic.config.get("unclean.leader.election.enable") != "true"
        assert min(2, topic.replicas) <= int(topic.config.get("min.insync.replicas", 1)) <= topic.replicas
        assert topic.name in before or topic.replicas >= max(replicas, source.replicas)
    sizes = [int(it.config["max.message.bytes"]) for it in (source, dead, replay)]
    assert min(sizes[0] + 8192, 2**31 - 1) <= sizes[1] <= sizes[2] < 2**31


def recorded(*policies, created=None):
    claims = (claim for each in policies for claim in wanted(each))
    return Claims(replace(claim, since=offset, created=created) for offset, claim in enumerate(claims))


few = st.sampled_from(["a.b", "a_b", "c", "c.g.dlq", "c.g.replay"])


@given(
    st.lists(
        st.tuples(few, st.sampled_from("gh"), st.sampled_from([None, "d", "c.g.dlq", "a.b"])), max_size=5
    )
)
def test_of_policies_that_claim_at_once_the_first_wins_and_winners_share_only_sources(wishes):
    policies = [
        policy(f"p{number}", dead=dead, name=topic, group=group)
        for number, (topic, group, dead) in enumerate(wishes)
        if folded(dead or "") != folded(topic)
    ]
    claims = recorded(*policies)
    winners = [it for it in policies if objection(it, claims, lambda _: True, ()) is None]
    assert winners[:1] == policies[:1]
    for one, other in combinations(winners, 2):
        assert one.group != other.group
        for first, second in ((one, other), (other, one)):
            assert not {*map(folded, topic_names(first)[1:])} & {*map(folded, topic_names(second))}


def test_a_deleted_policys_claim_holds_against_other_namespaces_while_its_dead_letters_are_kept():
    gone = policy(group="g")
    claims, kept = recorded(gone), [gone.dead_letter_queue]

    def refused(namespace, existing):
        return objection(policy("new", namespace, group="g"), claims, lambda _: False, existing) is not None

    assert (refused("other", kept), refused("other", []), refused("shop", kept)) == (True, False, False)


def test_a_group_that_a_policy_has_left_is_not_held_by_the_dead_letters_of_its_new_group():
    before, after = policy(group="g"), policy(group="h")
    claims, existing = recorded(before, after), [after.dead_letter_queue]
    assert (
        objection(policy("new", "other", group="g"), claims, lambda it: it in wanted(after), existing) is None
    )


def test_a_guest_cannot_add_partitions_to_a_topic_that_another_namespace_reads():
    guest = policy(partitions=2, allowPartitionGrowth=True)
    found = {"orders": Topic("orders", 1, 1)}

    def grows(*readers):
        return Grow("orders", 2) in plan(guest, Observed(found, recorded(*readers)), is_guest=True)

    assert grows(guest) and not grows(guest, policy(namespace="other", group="g"))


def test_delete_spares_a_topic_that_someone_has_made_anew():
    subject = policy()
    source, *ours = topic_names(subject)
    found = {name: Topic(name, 1, 1, id="ours") for name in ours} | {source: Topic(source, 1, 1, id="theirs")}
    steps, released = teardown(subject, Observed(found, recorded(subject, created="ours")))
    assert ([it.name for it in steps], released) == (ours, wanted(subject))


def test_a_claim_on_a_name_that_only_folds_to_the_same_lets_no_guest_adopt_a_topic():
    existing = {"a.b": Topic("a.b", 1, 1, DEFAULTS)}

    def adopt(claimed):
        observed = Observed(existing, claims=recorded(policy("old", dead=claimed)))
        check_adoption(policy("new", dead="a.b"), observed, is_guest=True)

    adopt("a.b")
    with pytest.raises(NotReadyError, match="may adopt it"):
        adopt("a_b")
