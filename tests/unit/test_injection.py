import copy
import re

import jsonpatch
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.webhook.annotations import MAX_POLICIES, RefusedPodError
from poisonpolicy.webhook.injection import DEFAULT_PORT, inject
from tests.support.pods import pod, sidecar_of

SIDECAR = "poisonpolicy.dev/sidecar-"

labels = st.text("abc123", min_size=1, max_size=5)
policy_lists = st.lists(st.lists(labels, min_size=1, max_size=3).map(".".join), min_size=1, unique=True)
unknown_fields = st.dictionaries(
    labels.map("future{}".format), st.none() | st.integers() | labels, max_size=2
)
ports = st.lists(st.builds(dict, containerPort=st.integers(DEFAULT_PORT, DEFAULT_PORT + 3)), max_size=3)
containers = st.builds(
    lambda known, unknown: known | unknown,
    st.fixed_dictionaries({"name": labels}, optional={"ports": ports}),
    unknown_fields,
)
specs = st.fixed_dictionaries(
    {"containers": st.lists(containers, min_size=1, max_size=3)},
    optional={
        "initContainers": st.none() | st.lists(containers, max_size=2),
        "volumes": st.none() | st.lists(st.builds(dict, name=labels), max_size=2),
    },
)
pods = st.builds(
    lambda names, spec, unknown: pod(",".join(names), **spec, **unknown), policy_lists, specs, unknown_fields
)


def injected(original):
    return jsonpatch.apply_patch(original, inject(original, "image"))


def mounted_secrets(admitted):
    """In the order of the sidecar's --config arguments."""
    sidecar = sidecar_of(admitted)
    volumes = {each["name"]: each for each in admitted["spec"]["volumes"]}
    mounts = {each["mountPath"]: volumes[each["name"]] for each in sidecar["volumeMounts"]}
    pairs = zip(sidecar["args"][::2], sidecar["args"][1::2], strict=True)
    return [mounts[value]["secret"] for flag, value in pairs if flag == "--config"]


@given(pods)
def test_a_second_injection_changes_nothing(original):
    assert inject(injected(original), "image") == []


@given(pods)
def test_injection_only_appends_so_unknown_fields_survive(original):
    before = copy.deepcopy(original)
    admitted = injected(original)
    assert original == before
    for field in ("initContainers", "volumes"):
        had = before["spec"].pop(field, None) or []
        assert admitted["spec"].pop(field)[: len(had)] == had
    assert admitted == before


@given(policy_lists)
def test_one_sidecar_requires_the_secret_of_every_policy(names):
    admitted = injected(pod(",".join(names)))
    assert mounted_secrets(admitted) == [{"secretName": f"{name}-poisonpolicy"} for name in names]
    assert all(re.fullmatch("[a-z0-9-]{1,63}", each["name"]) for each in admitted["spec"]["volumes"])


@given(pods)
def test_the_sidecars_port_is_one_that_no_container_declares(original):
    spec = original["spec"]
    others = spec["containers"] + (spec.get("initContainers") or [])
    sidecar = sidecar_of(injected(original))
    port = sidecar["ports"][0]["containerPort"]
    assert port not in {each["containerPort"] for other in others for each in other.get("ports", ())}
    assert sidecar["args"][-2:] == ["--port", str(port)]
    assert sidecar["lifecycle"]["preStop"]["exec"]["command"] == [
        "poisonpolicy",
        "drain",
        "--port",
        str(port),
    ]
    for probe in ("startupProbe", "livenessProbe"):
        assert sidecar[probe]["httpGet"] == {"path": "/healthz", "port": port}


@given(pods, policy_lists)
def test_a_copy_of_an_injected_pod_follows_its_new_annotation(original, names):
    duplicate = injected(original)
    for each in (original, duplicate):
        each["metadata"]["annotations"]["poisonpolicy.dev/policies"] = ",".join(names)
    assert injected(duplicate) == injected(original)


@pytest.mark.parametrize("labels", [None, {}, {"poisonpolicy.dev/inject": "false"}])
def test_a_pod_that_did_not_opt_in_is_left_alone(labels):
    original = pod()
    original["metadata"]["labels"] = labels
    assert inject(original, "image") == []


def test_spaces_line_ends_and_repeats_in_the_list_do_not_matter():
    assert inject(pod(" orders,\r\n refunds, orders,\n"), "image") == inject(pod("orders,refunds"), "image")


def test_the_sidecar_starts_after_a_mesh_proxy_that_was_injected_first():
    admitted = injected(pod(initContainers=[{"name": "proxy", "restartPolicy": "Always"}]))
    assert [each["name"] for each in admitted["spec"]["initContainers"]] == ["proxy", "poisonpolicy"]


def test_what_a_later_webhook_did_to_the_pod_stands():
    admitted = injected(pod())
    admitted["spec"]["initContainers"].insert(0, {"name": "proxy"})
    admitted["spec"]["volumes"].insert(0, {"name": "proxy"})
    sidecar_of(admitted).update(image="mirror/image", env=[{"name": "REGION", "value": "north"}])
    assert inject(admitted, "image") == []


def test_a_restart_policy_that_an_old_webhook_dropped_is_restored():
    admitted = injected(pod())
    del sidecar_of(admitted)["restartPolicy"]
    assert injected(admitted) == injected(pod())


def test_the_sidecar_has_a_user_of_its_own_only_in_a_pod_that_runs_as_root():
    def user(pod_user):
        admitted = injected(pod(securityContext={"runAsUser": pod_user}))
        return sidecar_of(admitted)["securityContext"].get("runAsUser")

    assert (user(0), user(1000)) == (65532, None)


@pytest.mark.parametrize(
    ("asked", "requests", "limits"),
    [
        ({}, {"cpu": "25m", "memory": "48Mi"}, {"memory": "256Mi"}),
        ({"cpu-request": "0.5", "memory-limit": "1G"}, {"cpu": "0.5", "memory": "48Mi"}, {"memory": "1G"}),
        ({"memory-request": "1Gi"}, {"cpu": "25m", "memory": "1Gi"}, {"memory": "1Gi"}),
        (
            {"memory-request": "1024Mi", "memory-limit": "1Gi"},
            {"cpu": "25m", "memory": "1024Mi"},
            {"memory": "1Gi"},
        ),
        ({"cpu-limit": "0.1"}, {"cpu": "25m", "memory": "48Mi"}, {"cpu": "0.1", "memory": "256Mi"}),
    ],
)
def test_annotations_set_resources_and_defaults_give_way(asked, requests, limits):
    admitted = injected(pod(annotations={SIDECAR + name: value for name, value in asked.items()}))
    assert sidecar_of(admitted)["resources"] == {"requests": requests, "limits": limits}


@pytest.mark.parametrize(
    ("original", "message"),
    [
        (pod(None), "Add the annotation poisonpolicy.dev/policies"),
        (pod(" , "), "Add the annotation poisonpolicy.dev/policies"),
        (pod("orders refunds"), "'orders refunds' cannot be the name"),
        (pod("shop/orders"), "own namespace"),
        (pod(".."), "cannot be the name"),
        (pod("a" * 241), "cannot be the name"),
        (pod(",".join(map(str, range(MAX_POLICIES + 1)))), f"the limit is {MAX_POLICIES}"),
        (pod(annotations={SIDECAR + "port": "80"}), "sidecar-port: '80' is not a port"),
        (pod(annotations={SIDECAR + "port": "http"}), "sidecar-port: 'http' is not a port"),
        (pod(annotations={SIDECAR + "memory": "1Gi"}), "sidecar-memory is unknown"),
        (pod(annotations={SIDECAR + "memory-limit": "1GB"}), "'1GB' is not a quantity"),
        (pod(annotations={SIDECAR + "memory-limit": "256m"}), "cannot run in 256m"),
        (pod(annotations={SIDECAR + "memory-limit": "128M"}), "Give it at least 128Mi"),
        (pod(annotations={SIDECAR + "cpu-limit": "25m"}), "Give it at least 100m"),
        (pod(annotations={SIDECAR + "cpu-request": "2", SIDECAR + "cpu-limit": "1"}), "is above"),
        (pod(containers=[{"name": "poisonpolicy"}]), "reserved for the sidecar"),
        (
            pod(
                annotations={SIDECAR + "port": "8080"},
                containers=[{"name": "web", "ports": [{"containerPort": 8080}]}],
            ),
            "the container web already uses port 8080",
        ),
    ],
)
def test_a_bad_pod_is_refused_with_the_cause(original, message):
    with pytest.raises(RefusedPodError, match=re.escape(message)):
        inject(original, "image")
