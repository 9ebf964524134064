"""What Flux and Argo CD see."""

import json
from base64 import b64encode
from datetime import UTC, datetime

import yaml

from poisonpolicy.api.crd import definitions
from poisonpolicy.sandbox.operator import NAMESPACE, install_manifests
from poisonpolicy.webhook.certificates import Certificates
from poisonpolicy.webhook.trust import CONFIGURATION, SECRET
from tests.support.health import ARGO_FOR_KSTATUS, CHECKS, argo, kstatus
from tests.support.pods import admits, pod
from tests.support.policies import SIDECAR, action, policy
from tests.support.waiting import eventually

TRACKING = {
    "labels": {"app.kubernetes.io/instance": "shop"},
    "annotations": {"argocd.argoproj.io/tracking-id": "shop:poisonpolicy.dev/PoisonPolicy:shop/orders"},
}


def server_side(kubectl, verb, *manifests):
    """An `apply` takes fields over, as Flux's and Argo CD's do. A `diff` raises if there is any."""
    options = ["--output=json", "--force-conflicts"] if verb == "apply" else []
    stdin = yaml.safe_dump_all(manifests)
    return kubectl(verb, "--server-side", "--field-manager=gitops", "--filename=-", *options, stdin=stdin)


def sync(team, manifest):
    """The resource as it is before the operator has seen it."""
    return json.loads(server_side(team.kubectl, "apply", manifest))


def health(resource):
    assert argo(resource)[0] == ARGO_FOR_KSTATUS[kstatus(resource)]
    return kstatus(resource)


def test_health_is_right_at_every_step_of_a_rollout(bare_team):
    team = bare_team
    credentials, broker = team.broker()
    sync(team, action("lost", action="Replay", policy="no-such-policy"))
    assert health(sync(team, policy("orders", consumer=SIDECAR))) == "InProgress"
    assert health(team.wait("orders", "BrokerNotFound")) == "InProgress"
    assert health(sync(team, broker)) == "InProgress"
    assert health(team.wait("rabbitmq", "SecretNotFound", kind="mb")) == "InProgress"
    sync(team, credentials)
    assert health(team.wait("rabbitmq", kind="mb")) == "Current"
    team.wait("orders")
    team.vhost.publish("orders.poison", "orders.poison.dead")
    assert health(team.wait("orders", deadLetters=1, consumers=0)) == "Current"

    assert health(sync(team, action("drop", action="Drop", all=True))) == "InProgress"
    assert health(team.wait("drop", "ActionSucceeded", kind="dla")) == "Current"
    team.kubectl("wait", "--for=condition=Ready", "dla/drop", "--timeout=0")

    assert health(sync(team, policy("orders", consumer=SIDECAR, queue={"type": "classic"}))) == "InProgress"
    stalled = team.wait("orders", "QueueConflict")
    assert health(stalled) == "Failed"
    assert argo(stalled)[1].startswith("QueueConflict: Queue orders exists as a quorum queue")
    assert health(sync(team, policy("orders", consumer=SIDECAR))) == "InProgress"
    assert health(team.wait("orders")) == "Current"
    assert health(team.wait("lost", "ActionFailed", kind="dla")) == "Failed"


def test_a_diff_is_empty_after_reconciling_and_the_secret_carries_no_tracking(bare_team):
    team = bare_team
    orders = policy("orders", consumer=SIDECAR, deletionPolicy="Delete")
    orders["metadata"] |= TRACKING
    manifests = [*team.broker(), orders, action("replay", action="Replay")]
    server_side(team.kubectl, "apply", *manifests)
    team.wait("replay", "ActionSucceeded", kind="dla")
    assert team.wait("orders")["metadata"]["finalizers"]
    assert server_side(team.kubectl, "diff", *manifests) == ""
    metadata = team.kubectl.get("secret", "orders-poisonpolicy")["metadata"]
    assert metadata["labels"] == {"app.kubernetes.io/managed-by": "poisonpolicy"}
    assert "annotations" not in metadata
    team.kubectl("delete", "pp", "orders")


def test_a_diff_of_the_install_is_empty_after_the_certificates_are_replaced(sandbox):
    kubectl = sandbox.kubectl

    def client_config():
        return kubectl.get("mutatingwebhookconfiguration", CONFIGURATION)["webhooks"][0]["clientConfig"]

    before, manifests = client_config(), [*definitions(), *install_manifests()]
    for manifest in manifests:
        for webhook in manifest.get("webhooks", ()):
            # The sandbox has a URL in place of the Service.
            del webhook["clientConfig"]["service"]
            webhook["clientConfig"]["url"] = before["url"]
    server_side(kubectl, "apply", *manifests)

    files = Certificates.issue(["127.0.0.1"], datetime.now(UTC)).to_files()
    data = {name: b64encode(pem).decode() for name, pem in files.items()}
    kubectl.in_namespace(NAMESPACE).patch("secret", SECRET, {"data": data})
    eventually(lambda: client_config() != before, timeout=60, interval=0.3)
    eventually(lambda: admits(kubectl, pod()), timeout=60)
    assert server_side(kubectl, "diff", *manifests) == ""


def test_the_health_checks_merge_into_argos_settings(kubectl):
    kubectl("create", "configmap", "argocd-cm", "--from-literal=theirs=kept")
    kubectl("patch", "configmap", "argocd-cm", "--patch-file", CHECKS)
    expected = yaml.safe_load(CHECKS.read_text())["data"] | {"theirs": "kept"}
    assert kubectl.get("configmap", "argocd-cm")["data"] == expected
