"""manifests/, as a user would apply it."""

import json
import os
from pathlib import Path

import pytest
import yaml

from poisonpolicy.api.crd import definitions
from poisonpolicy.sandbox.operator import NAMESPACE, install_manifests
from poisonpolicy.webhook.service import SERVICE
from tests.support.waiting import eventually

BASE = Path(__file__).parents[2] / "manifests/base"


def identity(manifest):
    return manifest["kind"], manifest["metadata"]["name"]


def build(sandbox, directory):
    return {identity(each): each for each in yaml.safe_load_all(sandbox.kubectl("kustomize", directory))}


def test_the_base_is_what_the_sandbox_installs_and_the_api_server_accepts_it(sandbox):
    built = build(sandbox, BASE)
    assert built == {identity(each): each for each in (*definitions(), *install_manifests())}
    # The sandbox has its own copy of each, and its webhook has a URL where this one has a Service.
    configuration = built.pop(("MutatingWebhookConfiguration", "poisonpolicy"))
    sandbox.kubectl.create(configuration | {"metadata": {"name": "unchanged"}}, dry_run=True)
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    sandbox.kubectl("apply", *strictly, "--filename=-", stdin=yaml.safe_dump_all(built.values()))
    service = configuration["webhooks"][0]["clientConfig"]["service"]
    assert (service["name"], service["namespace"]) == (SERVICE, NAMESPACE)
    assert ("Service", SERVICE) in built


def test_the_operators_pod_is_admitted_under_restricted_and_is_behind_the_webhooks_service(sandbox):
    system = sandbox.kubectl.in_namespace(NAMESPACE)
    labels = system.get("namespace", NAMESPACE)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    service = system.get("service", SERVICE)["spec"]
    selector = ",".join(f"{key}={value}" for key, value in service["selector"].items())
    pod, *_ = eventually(lambda: system.get("pods", "--selector", selector)["items"])
    [container] = pod["spec"]["containers"]
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    assert f"--webhook-port={ports[service['ports'][0]['targetPort']]}" in container["args"]


def test_one_image_setting_in_an_overlay_reaches_operator_and_sidecar(sandbox, tmp_path):
    image = {"name": "localhost/poisonpolicy", "newName": "registry.example/pp", "newTag": "7"}
    overlay = {"resources": [os.path.relpath(BASE, tmp_path)], "images": [image]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    deployment = build(sandbox, tmp_path)["Deployment", "poisonpolicy-operator"]
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert container["image"] == "registry.example/pp:7"
    assert {"name": "SIDECAR_IMAGE", "value": "registry.example/pp:7"} in container["env"]


@pytest.mark.parametrize(
    ("action", "allowed"),
    [
        ("get secrets", True),
        ("list secrets", False),
        ("watch secrets", False),
        ("create pods", False),
        ("patch mutatingwebhookconfigurations/poisonpolicy", True),
        ("patch mutatingwebhookconfigurations/another", False),
    ],
)
def test_the_operator_may_do_only_what_it_needs(sandbox, action, allowed):
    as_operator = (f"--kubeconfig={sandbox.operator.kubeconfig}", "--all-namespaces")
    assert sandbox.kubectl.succeeds("auth", "can-i", *action.split(), *as_operator) == allowed


def test_no_two_examples_have_one_name_so_that_all_can_be_applied_together():
    examples = BASE.with_name("examples").glob("*.yaml")
    found = [identity(each) for path in examples for each in yaml.safe_load_all(path.read_bytes())]
    assert len(set(found)) == len(found) > 1
