"""The injected sidecar, under a kubelet."""

from tests.node.workload import restarts
from tests.support.waiting import eventually

TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
UNCOMPILED_MODULES = """
import os, sys, poisonpolicy.sidecar.command
caches = (getattr(module, "__cached__", None) for module in list(sys.modules.values()))
print([cache for cache in caches if cache and not os.path.exists(cache)])
"""


def test_a_deployment_applied_before_its_policy_gets_a_sidecar_consumes_and_follows_an_edit(workload):
    kubectl = workload.kubectl
    workload.deploy()
    eventually(lambda: f'"{workload.name}-poisonpolicy" not found' in kubectl("get", "events"), interval=0.3)
    workload.apply_policy(path="/first")
    bodies = [f"good {number}" for number in range(50)]
    workload.publish(*bodies)
    workload.wait_until_handled(*bodies)
    assert sorted(each["body"] for each in workload.receipts()) == sorted(bodies)
    workload.wait_for_rollout()
    [pod] = workload.pods()
    name = pod["metadata"]["name"]

    def run(container, *command):
        return kubectl("exec", name, f"--container={container}", "--", *command).strip()

    assert run("poisonpolicy", "id", "-u") == "65532"
    assert run("poisonpolicy", "ls", TOKEN_PATH) == ""
    assert "token" in run("app", "ls", TOKEN_PATH).split()
    assert run("poisonpolicy", "python", "-c", UNCOMPILED_MODULES) == "[]"
    # From outside the pod, as Prometheus would.
    metrics = kubectl("get", "--raw", f"/api/v1/namespaces/shop/pods/{name}:9797/proxy/metrics")
    assert f'policy="{workload.name}"' in metrics

    def reaches_the_new_path():
        workload.publish("good again")
        return workload.receipts()[-1]["path"] == "/second"

    assert {each["path"] for each in workload.receipts()} == {"/first"}
    workload.apply_policy(path="/second")
    eventually(reaches_the_new_path, timeout=90, interval=0.5)
    [pod] = workload.pods()
    assert (pod["metadata"]["name"], restarts(pod)) == (name, {"poisonpolicy": 0, "app": 0})
