import pytest

from tests.support.kafka_team import KafkaTeam


@pytest.fixture
def bare_team(sandbox, kubectl, kafka_rig):
    """With no MessageBroker yet."""
    return KafkaTeam(sandbox, kubectl, kafka_rig)


@pytest.fixture
def team(bare_team):
    bare_team.connect(bare_team.rig.endpoint)
    return bare_team


@pytest.fixture
def guest(sandbox, team):
    """Another namespace, whose policies refer to the team's broker."""
    name = f"guest-{team.namespace}"
    sandbox.kubectl("create", "namespace", name)
    yield KafkaTeam(sandbox, sandbox.kubectl.in_namespace(name), team.rig, host=team)
    sandbox.kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")
