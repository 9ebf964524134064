"""The roles in manifests/base/user-roles.yaml."""

from dataclasses import replace

import pytest

from tests.support.policies import policy
from tests.support.triage import fill, mixed, numbers_in
from tests.support.waiting import eventually

TRIAGE = [["why"], ["peek"], ["replay", "--yes", "--limit=1"], ["drop", "--yes", "--all", "--limit=1"]]


@pytest.fixture
def person(sandbox, kubectl):
    def with_role(role):
        kubectl("create", "serviceaccount", role)
        subject = f"--serviceaccount={kubectl.namespace}:{role}"
        kubectl("create", "rolebinding", role, f"--clusterrole=poisonpolicy-{role}", subject)
        token = kubectl("create", "token", role).strip()
        theirs = replace(kubectl, kubeconfig=sandbox.control_plane.write_kubeconfig(role, token))
        eventually(lambda: theirs.succeeds("get", "pp"))
        assert not theirs.succeeds("get", "secret", "orders-poisonpolicy") and not theirs.succeeds(
            "get", "secrets"
        )
        return theirs

    return with_role


def test_a_viewer_sees_status_and_cannot_peek_replay_or_drop(rig, poison, person):
    fill(rig, mixed(range(3)))
    viewer = poison.using(kubeconfig=person("viewer").kubeconfig)
    assert "orders.dlq" in viewer("status", "orders").stdout
    for verb, *flags in TRIAGE:
        assert "needs the role poisonpolicy-on-call" in viewer(verb, "orders", *flags, code=1).stderr
    assert rig.depth("orders.dlq") == 3


def test_on_call_can_triage_in_its_namespace_and_nowhere_else(rig, poison, person, actions):
    fill(rig, mixed(range(3)))
    theirs = person("on-call")
    for verb, *flags in TRIAGE:
        poison.using(kubeconfig=theirs.kubeconfig)(verb, "orders", *flags)
    assert (numbers_in(rig, "orders.poison.due"), numbers_in(rig, "orders.dlq")) == ([0], [2])
    assert len(actions.names()) == 2

    assert not theirs.in_namespace("default").succeeds("auth", "can-i", "create", "deadletteractions")
    elsewhere = poison.using(kubeconfig=theirs.kubeconfig, namespace="default")
    assert "forbidden" in elsewhere("peek", "orders", code=1).stderr
    assert not theirs.succeeds("auth", "can-i", "patch", "deadletteractions", "--subresource=status")
    assert not theirs.succeeds("auth", "can-i", "patch", "poisonpolicies")


def test_an_editor_writes_policies_and_neither_brokers_nor_actions(rig, person):
    theirs = person("editor")
    assert "created" in theirs.apply(policy("refunds"))
    for kind in ("messagebrokers", "deadletteractions"):
        assert not theirs.succeeds("auth", "can-i", "create", kind)
