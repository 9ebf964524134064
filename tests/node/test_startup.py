from poisonpolicy.api.settings import SETTINGS_KEY, secret_name
from poisonpolicy.kube.client import encoded, secret_data
from tests.node.workload import restarts
from tests.support.waiting import eventually


def test_a_sidecar_starts_and_drains_with_no_broker_to_reach_and_no_app_listening(workload):
    kubectl = workload.kubectl
    workload.apply_policy()
    # The same settings, but for a port in the pod on which nothing listens.
    files = secret_data(kubectl.get("secret", secret_name(workload.name)))
    files[SETTINGS_KEY] = files[SETTINGS_KEY].replace(b"rabbitmq.messaging.svc", b"127.0.0.1")
    metadata = {"name": secret_name("cut-off")}
    kubectl.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": encoded(files)})

    workload.start_idle_pod(policy="cut-off")
    kubectl("wait", "--for=condition=Ready", f"pod/{workload.name}", "--timeout=120s")

    def logged(event):
        return event in kubectl("logs", workload.name, "--container=poisonpolicy")

    eventually(lambda: logged("broker-unavailable"), interval=0.3)
    assert [restarts(pod) for pod in workload.pods()] == [{"poisonpolicy": 0, "app": 0}]

    # This app ignores SIGTERM, and the sidecar gets none while the app runs. Only the hook can tell it.
    kubectl("delete", "pod", workload.name, "--grace-period=600", "--wait=false")
    eventually(lambda: logged("drained"), timeout=60, interval=0.3)
    kubectl("delete", "pod", workload.name, "--now", "--wait=false")
