"""What the plugin says when an answer does not come, or is fetched too late."""

import json
from pathlib import Path

import pytest

from poisonpolicy.plugin.actions import Action, peek
from poisonpolicy.plugin.cluster import ACTIONS, Cluster, UnreachableError
from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.options import Target


@pytest.fixture
def target(rig, kubectl):
    return Target(kubectl.namespace, None, Path(kubectl.kubeconfig))


def test_a_create_whose_answer_is_lost_says_where_to_look_for_the_action(target, actions):
    class LosingTheAnswer(Cluster):
        def create(self, plural, body):
            super().create(plural, body)
            raise UnreachableError("timed out")

    with pytest.raises(PluginError, match=rf"may have been created.*orders-drop-\* .* -n {target.namespace}"):
        Action(LosingTheAnswer(target), {"policy": "orders", "action": "Drop", "all": True}, "1m")

    (name,) = actions.names()
    assert name.startswith("orders-drop-")


def test_ctrl_c_during_a_create_says_where_to_look_for_the_action(target, capsys):
    class Interrupted(Cluster):
        def create(self, plural, body):
            super().create(plural, body)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Action(Interrupted(target), {"policy": "orders", "action": "Drop", "all": True}, "1m")
    assert "look for orders-drop-*" in capsys.readouterr().err


def test_an_action_that_can_no_longer_be_followed_is_said_to_be_running_or_deleted(target):
    class SignedOut(Cluster):
        def get(self, plural, name):
            if plural == ACTIONS:
                raise PluginError("Unauthorized")
            return super().get(plural, name)

    spec = {"policy": "orders", "action": "Drop", "all": True}
    with pytest.raises(PluginError, match=r"Unauthorized.*may still be running"):
        list(Action(SignedOut(target), spec, "1m").follow())

    action = Action(Cluster(target), spec, "1m")
    action.delete()
    with pytest.raises(PluginError, match="was deleted"):
        list(action.follow())


def test_a_result_that_was_removed_is_said_to_have_expired(target, kubectl):
    class ComingTooLate(Cluster):
        def get(self, plural, name):
            if "result" in super().get(plural, name)["status"]:
                removal = json.dumps({"status": {"result": None}})
                kubectl("patch", "dla", name, "--subresource=status", "--type=merge", "--patch", removal)
                return super().get(plural, name)
            return {"status": {"phase": "Running"}}

    with pytest.raises(PluginError, match="expired"):
        peek(ComingTooLate(target), {"policy": "orders"}, "1m")
