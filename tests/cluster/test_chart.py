"""The Helm chart, with the real helm."""

import json
from functools import partial

import pytest
import yaml

from manifests import generate_chart
from poisonpolicy.api.crd import definitions
from poisonpolicy.sandbox.control_plane import ControlPlane
from poisonpolicy.sandbox.operator import NAMESPACE, SERVICE_ACCOUNT, Operator, install_manifests
from tests.support.helm import CHART, helm
from tests.support.management import Vhost
from tests.support.pods import admits, pod, sidecar_of
from tests.support.policies import SIDECAR, Team, policy
from tests.support.waiting import eventually

IMAGE = "--set=image=localhost/poisonpolicy:0.1.2"


@pytest.fixture(name="helm")
def helm_with_a_home(tmp_path):
    return partial(helm, tmp_path)


def by_name(manifests):
    return {(each["kind"], each["metadata"]["name"]): each for each in manifests if each}


def render(helm, *options):
    return by_name(yaml.safe_load_all(helm("template", "any", CHART, f"--namespace={NAMESPACE}", *options)))


def test_the_committed_chart_is_current():
    committed = {str(path.relative_to(CHART)): path.read_text() for path in CHART.rglob("*.yaml")}
    assert committed == generate_chart.files(), "run: make manifests"


def test_with_only_an_image_the_chart_is_the_base_and_keeps_its_crds_on_uninstall(helm):
    helm("lint", "--strict", CHART, IMAGE)
    rendered = render(helm, IMAGE)
    for (kind, _), manifest in rendered.items():
        if kind == "CustomResourceDefinition":
            assert manifest["metadata"].pop("annotations") == {"helm.sh/resource-policy": "keep"}
    base = (*definitions(), *install_manifests())
    assert rendered == by_name(each for each in base if each["kind"] != "Namespace")


def test_every_value_reaches_its_field(helm, tmp_path):
    of_the_pod = {
        "imagePullSecrets": [{"name": "registry"}],
        "priorityClassName": "high",
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "nodeSelector": {"kubernetes.io/os": "linux", "pool": "007"},
    }
    values = of_the_pod | {
        "image": "registry.example/pp@sha256:00",
        "replicas": 3,
        "resources": {"limits": {"memory": "1Gi"}},
        "podAnnotations": {"note": 'a: "b" {{ c }}'},
        "installCRDs": False,
    }
    assert {*values, "watchNamespaces"} == yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    (tmp_path / "values.json").write_text(json.dumps(values))
    rendered = render(helm, f"--values={tmp_path / 'values.json'}")
    assert "CustomResourceDefinition" not in {kind for kind, _ in rendered}
    spec = rendered["Deployment", "poisonpolicy-operator"]["spec"]
    assert (spec["replicas"], spec["template"]["metadata"]["annotations"]) == (3, values["podAnnotations"])
    assert spec["template"]["spec"].items() >= of_the_pod.items()
    [container] = spec["template"]["spec"]["containers"]
    assert (container["image"], container["resources"]["limits"]) == (values["image"], {"memory": "1Gi"})
    assert {"name": "SIDECAR_IMAGE", "value": values["image"]} in container["env"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--set image="),
        ([IMAGE, "--set=watchNamespace={shop}"], "watchNamespace'"),
        ([IMAGE, "--set=watchNamespaces=shop"], "want array"),
        ([IMAGE, "--set=watchNamespaces={shop-*}"], "does not match"),
    ],
)
def test_a_missing_or_mistyped_value_is_named_and_never_falls_back_to_all_namespaces(helm, options, cause):
    with pytest.raises(RuntimeError, match=cause):
        render(helm, *options)


@pytest.fixture
def empty_cluster(tmp_path):
    control_plane = ControlPlane(tmp_path / "kubernetes")
    try:
        control_plane.start_etcd()
        control_plane.start_api_server()
        yield control_plane
    finally:
        control_plane.kill()


def test_an_install_limited_to_named_namespaces_works_there_and_has_no_rights_elsewhere(
    helm, empty_cluster, sandbox, namespace, tmp_path, request
):
    kubectl, vhost = empty_cluster.kubectl, Vhost(sandbox.rabbitmq, namespace)
    vhost.api("PUT", "vhosts", vhost.name, body={})
    request.addfinalizer(lambda: vhost.api("DELETE", "vhosts", vhost.name))
    shop, billing, other = teams = [
        Team(sandbox, kubectl.in_namespace(name), vhost) for name in ("shop", "billing", "other")
    ]
    for team in teams:
        kubectl("create", "namespace", team.namespace)
        team.kubectl("create", "serviceaccount", "default")
    cluster = (f"--kubeconfig={kubectl.kubeconfig}", "--namespace=platform")
    install = ("upgrade", "--install", "poisonpolicy", CHART, *cluster, "--create-namespace", IMAGE)
    helm(*install, "--set=watchNamespaces={shop,billing}")
    kubectl("wait", "--for=condition=Established", "crds", "--all", "--timeout=120s")

    def may(*action):
        return kubectl.succeeds(
            "auth", "can-i", *action, f"--as=system:serviceaccount:platform:{SERVICE_ACCOUNT}"
        )

    for action in (["get", "secrets"], ["list", "poisonpolicies"], ["create", "events"]):
        allowed = [may(*action, f"--namespace={name}") for name in ("shop", "other", "platform")]
        assert allowed == [True, False, False], action

    operator = Operator(empty_cluster, tmp_path / "operator.log")
    request.addfinalizer(operator.kill)
    operator.log_in("platform")
    deployment = kubectl.in_namespace("platform").get("deployment", "poisonpolicy-operator")
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    operator.command += ["--namespace=platform", *(each for each in container["args"] if "watch" in each)]
    operator.start()

    def webhook():
        return kubectl.get("mutatingwebhookconfiguration", "poisonpolicy")["webhooks"][0]["clientConfig"]

    for team in (other, shop, billing):
        team.kubectl.apply(*team.broker(), policy(team.namespace, consumer=SIDECAR))
    for team in (shop, billing):
        team.wait(team.namespace)
        assert team.login(team.namespace)
    assert other.read("other")["status"] == {"observedGeneration": -1}

    # Deleting a namespace does this, and must not hold up the others.
    billing.kubectl("delete", "role", "poisonpolicy-operator")
    operator.kill()
    operator.start()
    shop.apply("later")
    assert "Leaving out the namespace billing" in operator.log.read_text()
    billing.kubectl.apply(policy("returned"))
    before = webhook()
    helm(*install, "--set=watchNamespaces={shop,billing}")
    assert before["caBundle"] and webhook() == before
    billing.wait("returned")
    shop.apply("last")

    # There is no kube-proxy here.
    direct = {"url": f"https://127.0.0.1:{operator.webhook_port}/inject", "caBundle": before["caBundle"]}
    patch = [{"op": "replace", "path": "/webhooks/0/clientConfig", "value": direct}]
    kubectl(
        "patch", "mutatingwebhookconfiguration/poisonpolicy", "--type=json", f"--patch={json.dumps(patch)}"
    )
    eventually(lambda: admits(shop.kubectl, pod()))
    assert sidecar_of(shop.kubectl.create(pod()))
    assert "initContainers" not in other.kubectl.create(pod())["spec"]
    assert operator.stop() == 0

    helm("uninstall", "poisonpolicy", *cluster)
    assert len(shop.kubectl.get("poisonpolicies")["items"]) == 3
    assert not may("get", "secrets", "--namespace=shop")
