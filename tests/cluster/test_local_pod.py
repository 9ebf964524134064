import pytest

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.local_pod import LocalPod
from tests.support.waiting import eventually


@pytest.fixture
def local_pod(kubectl, tmp_path):
    """It prints the files of the Secret `keys` and exits, again and again."""
    app = {
        "name": "app",
        "image": "app",
        "command": ["sh", "-c", 'cd "$0" && echo $(ls) = $(cat *)', "/keys"],
        "volumeMounts": [{"name": "keys", "mountPath": "/keys"}],
    }
    spec = {"containers": [app], "volumes": [{"name": "keys", "secret": {"secretName": "keys"}}]}
    admitted = kubectl.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec})
    return LocalPod(kubectl, admitted, tmp_path)


def test_a_local_pod_is_restarted_and_sees_its_secret_change(kubectl, local_pod):
    kubectl("create", "secret", "generic", "keys", "--from-literal=a=1", "--from-literal=b=2")
    with local_pod:
        eventually(lambda: "a b = 12\n" in local_pod.log("app").read_text())
        kubectl.patch("secret", "keys", {"data": {"a": None}, "stringData": {"b": "3", "c": "4"}})
        eventually(lambda: "b c = 34\n" in local_pod.log("app").read_text())
    assert local_pod.restarts["app"] > 0


def test_a_local_pod_does_not_start_without_its_secret(local_pod):
    with pytest.raises(SandboxError, match="The Secret keys did not appear"):
        local_pod.start(timeout=0)
    assert local_pod.processes == {}
