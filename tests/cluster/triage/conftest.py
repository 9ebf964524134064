import pytest

from tests.cluster.policies.conftest import bare_team, team  # noqa: F401
from tests.support.policies import SIDECAR, action
from tests.support.rig import Rig
from tests.support.triage import Plugin
from tests.support.waiting import eventually


class Actions:
    """DeadLetterActions on the policy `orders`, applied as a GitOps tool would."""

    def __init__(self, kubectl):
        self._kubectl = kubectl

    def apply(self, name, **spec):
        self._kubectl.apply(action(name, **{"action": "Replay"} | spec))

    def status(self, name):
        return self._kubectl.get("dla", name)["status"]

    def wait(self, name, phase="Succeeded", saying=""):
        def reached():
            status = self.status(name)
            assert status["phase"] == phase and saying in status.get("message", ""), status
            return status

        return eventually(reached, timeout=120, interval=0.2)

    def names(self):
        return [it["metadata"]["name"] for it in self._kubectl.get("dla")["items"]]


@pytest.fixture
def rig(sandbox, team, tmp_path):  # noqa: F811
    """The broker's side of a ready policy `orders`, whose sidecar does not run."""
    team.apply(
        "orders", consumer=SIDECAR, queue={"bindings": [{"exchange": "shop", "routingKey": "orders.*"}]}
    )
    return Rig(sandbox.rabbitmq, tmp_path, team.vhost.name)


@pytest.fixture
def actions(kubectl):
    return Actions(kubectl)


@pytest.fixture
def poison(kubectl):
    return Plugin(kubectl.kubeconfig, kubectl.namespace)
