"""What the plugin says when an answer does not come, or is fetched too late."""

import pytest

from poisonpolicy.plugin.actions import Action, peek
from poisonpolicy.plugin.cluster import UnreachableError
from poisonpolicy.plugin.errors import PluginError


class Swept:
    """A cluster as a plugin finds it after a long suspension."""

    namespace = "shop"

    def get(self, plural, name):
        return {"metadata": {"name": name}, "status": {"phase": "Succeeded"}}

    def create(self, plural, body):
        return self.get(plural, "orders-peek-x")

    def delete(self, plural, name):
        pass


class Silent(Swept):
    def create(self, plural, body):
        raise UnreachableError("timed out")


def test_a_create_with_no_answer_says_that_the_action_may_exist():
    with pytest.raises(PluginError, match=r"timed out.*may have been created.*orders-drop-.* -n shop"):
        Action(Silent(), {"policy": "orders", "action": "Drop"}, "1m")


def test_a_result_that_was_removed_is_said_to_have_expired():
    with pytest.raises(PluginError, match="expired"):
        peek(Swept(), {"policy": "orders"}, "1m")
