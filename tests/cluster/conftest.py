import secrets

import pytest

from poisonpolicy.sandbox.sandbox import Sandbox, broker_manifests
from tests.support.audit import AuditLog


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory, rabbitmq_version):
    """One for the whole run. `sandbox.kubectl` is an administrator's, in the namespace `default`.

    Its broker is `sandbox.rabbitmq`, not the `rabbitmq` fixture. A test that stops it starts it again.
    """
    with Sandbox(tmp_path_factory.mktemp("sandbox"), rabbitmq_version=rabbitmq_version) as running:
        yield running


@pytest.fixture
def operator(sandbox):
    """To stop, kill and start. It runs again after the test."""
    yield sandbox.operator
    sandbox.operator.start()


@pytest.fixture
def namespace(sandbox):
    """The name of a new, empty namespace. All tests share one vhost, so use it in queue names too."""
    name = f"test-{secrets.token_hex(4)}"
    sandbox.kubectl("create", "namespace", name)
    sandbox.control_plane.wait_for_namespace(name)
    yield name
    sandbox.kubectl("delete", "namespace", name, "--wait=false", "--ignore-not-found")


@pytest.fixture
def kubectl(sandbox, namespace):
    return sandbox.kubectl.in_namespace(namespace)


@pytest.fixture
def message_broker(sandbox, kubectl):
    """The name of a MessageBroker, in the test's namespace, for `sandbox.rabbitmq`."""
    kubectl.apply(*broker_manifests(sandbox.rabbitmq))
    return "rabbitmq"


@pytest.fixture
def audit(sandbox):
    return AuditLog(sandbox.control_plane.audit_log, sandbox.operator.username)
