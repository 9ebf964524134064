import pytest

from tests.support.local_app import LocalApp
from tests.support.policies import Team
from tests.support.proxy import Proxy


@pytest.fixture
def bare_team(sandbox, kubectl):
    """With no MessageBroker yet."""
    team = Team(sandbox, kubectl)
    team.vhost.api("PUT", "vhosts", team.vhost.name, body={})
    yield team
    team.vhost.api("DELETE", "vhosts", team.vhost.name)


@pytest.fixture
def team(bare_team):
    bare_team.kubectl.apply(*bare_team.broker())
    return bare_team


@pytest.fixture
def guest(sandbox, bare_team):
    """Another namespace, for policies that refer to the team's broker."""
    name = f"guest-{bare_team.namespace}"
    sandbox.kubectl("create", "namespace", name)
    yield Team(sandbox, sandbox.kubectl.in_namespace(name), bare_team.vhost)
    sandbox.kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")


@pytest.fixture
def proxies(sandbox):
    """In front of the broker's AMQP and management ports, and the MessageBroker's fields that use them."""
    with (
        Proxy(sandbox.rabbitmq.amqp_port) as amqp,
        Proxy(sandbox.rabbitmq.management_port, recording=True) as management,
    ):
        fields = {
            "addresses": [f"127.0.0.1:{amqp.port}"],
            "managementUrl": f"http://127.0.0.1:{management.port}",
        }
        yield amqp, management, fields


@pytest.fixture
def app(kubectl, tmp_path):
    return LocalApp(kubectl, tmp_path / "pod")
