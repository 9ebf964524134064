"""Injection, through the real API server."""

import pytest

from poisonpolicy.sandbox.kubectl import KubectlError
from poisonpolicy.sandbox.operator import SIDECAR_IMAGE
from tests.support.pods import admits, pod, sidecar_of
from tests.support.waiting import eventually

TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"


def volume_at(path, container, admitted):
    [name] = [mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == path]
    [volume] = [each for each in admitted["spec"]["volumes"] if each["name"] == name]
    return volume


def test_a_jobs_pod_gets_a_native_sidecar_and_waits_for_a_policy_not_yet_applied(kubectl):
    template = {part: pod("orders.v2", restartPolicy="Never")[part] for part in ("metadata", "spec")}
    kubectl.apply(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"template": template}}
    )
    [admitted] = eventually(lambda: kubectl.get("pods")["items"])
    sidecar = sidecar_of(admitted)
    assert [each["name"] for each in admitted["spec"]["containers"]] == ["app"]
    assert (sidecar["image"], sidecar["restartPolicy"]) == (SIDECAR_IMAGE, "Always")
    secret = volume_at(sidecar["args"][1], sidecar, admitted)["secret"]
    assert secret["secretName"] == "orders.v2-poisonpolicy"
    assert not secret.get("optional")


def test_the_app_gets_the_service_account_token_and_the_sidecar_does_not(kubectl):
    admitted = kubectl.create(pod(), dry_run=True)
    assert "projected" in volume_at(TOKEN_PATH, admitted["spec"]["containers"][0], admitted)
    assert volume_at(TOKEN_PATH, sidecar_of(admitted), admitted)["downwardAPI"].get("items") is None


def test_the_sidecar_is_allowed_under_the_restricted_pod_security_level(kubectl, namespace):
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    eventually(lambda: not admits(kubectl, pod()))
    restricted = pod()
    restricted["spec"]["containers"][0]["securityContext"] = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert sidecar_of(kubectl.create(restricted))["securityContext"]["readOnlyRootFilesystem"]


def test_a_pod_made_from_an_admitted_one_is_admitted_unchanged(kubectl):
    first = kubectl.create(pod("orders,refunds"), dry_run=True)
    second = kubectl.create(pod("orders,refunds") | {"spec": first["spec"]}, dry_run=True)
    assert second["spec"] == first["spec"]


def test_a_pod_of_over_a_mebibyte_is_admitted(kubectl):
    large = pod(containers=[{"name": "app", "image": "app", "args": ["x" * 1_200_000]}])
    assert sidecar_of(kubectl.create(large, dry_run=True))


def test_a_pod_that_names_no_policy_is_told_what_to_add(kubectl):
    with pytest.raises(KubectlError, match=r"Add the annotation poisonpolicy\.dev/policies"):
        kubectl.create(pod(None))


def test_with_the_operator_down_only_opted_in_pods_are_refused(kubectl, operator):
    plain = pod()
    del plain["metadata"]["labels"]
    operator.kill()
    with pytest.raises(KubectlError, match=r'failed calling webhook "inject\.poisonpolicy\.dev"'):
        kubectl.create(pod())
    assert "initContainers" not in kubectl.create(plain)["spec"]
    assert "initContainers" not in kubectl.in_namespace("kube-system").create(pod(), dry_run=True)["spec"]
    operator.start()
    assert sidecar_of(kubectl.create(pod()))
