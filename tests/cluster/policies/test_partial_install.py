"""An install that lacks a CRD or a right says which, and does what it still can."""

from poisonpolicy.api.crd import definitions
from poisonpolicy.sandbox.operator import answers, install_manifests
from tests.support.policies import action
from tests.support.waiting import eventually


def test_without_the_crd_of_actions_policies_work_and_actions_start_once_it_is_there(team, operator):
    cluster = team.sandbox.kubectl
    operator.stop()
    cluster("delete", "crd", "deadletteractions.poisonpolicy.dev")
    try:
        operator.start()
        team.apply("orders")
        assert "The CRD deadletteractions.poisonpolicy.dev is not installed" in operator.log.read_text()
    finally:
        cluster.apply(*definitions())
        cluster("wait", "--for=condition=Established", "crds", "--all", "--timeout=60s")
    for name in ("listed", "watched"):
        team.kubectl.apply(action(name, action="Replay"))
        team.wait(name, "ActionSucceeded", kind="dla", timeout=45)
    team.apply("orders", maxRetries=9)


def test_without_a_right_that_it_needs_the_operator_names_it_and_is_not_ready(sandbox, operator):
    name = "poisonpolicy-operator-cluster"
    [role] = [
        it for it in install_manifests() if (it["kind"], it["metadata"]["name"]) == ("ClusterRole", name)
    ]
    operator.stop()
    sandbox.kubectl.apply(role | {"rules": [it for it in role["rules"] if it["resources"] != ["namespaces"]]})
    try:
        operator.start(wait=False)
        said = "GET /api/v1/namespaces/kube-system: 403 Forbidden. The operator's roles do not allow it"
        eventually(lambda: said in operator.log.read_text(), timeout=60)
        eventually(lambda: answers(operator.health_port, "/healthz"))
        assert not answers(operator.health_port, "/readyz")
    finally:
        sandbox.kubectl.apply(role)
    operator.start()
