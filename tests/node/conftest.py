import os

import pytest

from poisonpolicy.sandbox.operator import NAMESPACE
from poisonpolicy.sandbox.rabbitmq import RabbitMQ
from tests.node.images import IMAGE, ROOT
from tests.node.isolation import NODE_ADDRESS
from tests.node.node import IMAGES_VARIABLE, Node
from tests.node.workload import Workload
from tests.support.helm import CHART, helm
from tests.support.management import Vhost
from tests.support.pods import admits, pod
from tests.support.waiting import eventually

# These tests start a kubelet, so they exist only inside the namespaces that `make e2e` makes.
collect_ignore_glob = [] if IMAGES_VARIABLE in os.environ else ["test_*.py"]


@pytest.fixture(scope="session")
def broker(tmp_path_factory, rabbitmq_version):
    """It boots while the node does. Pods reach it as rabbitmq.messaging.svc."""
    server = RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), version=rabbitmq_version)
    server.config += [f"listeners.tcp.default = 0.0.0.0:{server.amqp_port}", "management.tcp.ip = 0.0.0.0"]
    try:
        server.start(wait=False)
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="session")
def node(tmp_path_factory, broker):
    with Node(tmp_path_factory.mktemp("node")) as running:
        yield running


@pytest.fixture(scope="session")
def system(node):
    """kubectl in the operator's namespace, once the operator is installed as a user would install it."""
    node.kubectl("apply", "--filename", ROOT / "manifests/base/namespace.yaml")
    cluster = (f"--kubeconfig={node.kubectl.kubeconfig}", f"--namespace={NAMESPACE}")
    helm(node.directory, "install", "poisonpolicy", CHART, *cluster, f"--set=image={IMAGE}", "--wait")
    eventually(lambda: admits(node.kubectl, pod()), timeout=60)
    return node.kubectl.in_namespace(NAMESPACE)


@pytest.fixture(scope="session")
def shop(node, system, broker):
    """kubectl in a `restricted` namespace that may use the broker."""
    broker.wait_until_ready()
    for name in ("messaging", "shop"):
        node.kubectl("create", "namespace", name)
    node.kubectl("label", "namespace", "shop", "pod-security.kubernetes.io/enforce=restricted")
    messaging = f"""
        apiVersion: v1
        kind: List
        items:
          - apiVersion: v1
            kind: Service
            metadata: {{name: rabbitmq}}
            spec: {{ports: [{{name: amqp, port: 5672}}, {{name: management, port: 15672}}]}}
          - apiVersion: discovery.k8s.io/v1
            kind: EndpointSlice
            metadata: {{name: rabbitmq, labels: {{kubernetes.io/service-name: rabbitmq}}}}
            addressType: IPv4
            endpoints: [{{addresses: [{NODE_ADDRESS}]}}]
            ports:
              - {{name: amqp, port: {broker.amqp_port}}}
              - {{name: management, port: {broker.management_port}}}
          - apiVersion: v1
            kind: Secret
            metadata: {{name: rabbitmq-default-user}}
            stringData: {{username: {broker.username}, password: "{broker.password}"}}
    """
    node.kubectl.in_namespace("messaging").apply(
        messaging, (ROOT / "manifests/examples/broker.yaml").read_text()
    )
    kubectl = node.kubectl.in_namespace("shop")
    kubectl("create", "configmap", "app", f"--from-file={ROOT / 'tests/node/app.py'}")
    node.wait_for_namespace("shop")
    return kubectl


@pytest.fixture
def workload(request, node, shop, broker):
    """Named after the test's file."""
    name = request.path.stem.removeprefix("test_").replace("_", "-")
    yield Workload(shop, Vhost(broker, "/"), name)
    # pytest shows these when the test has failed.
    print(node.kubectl("get", "pods,poisonpolicies", "--all-namespaces", "--output=wide"))
    print(shop("get", "events", "--field-selector=type=Warning"))
    for kubectl in (node.kubectl.in_namespace(NAMESPACE), shop):
        print(
            kubectl(
                "logs", "--selector=!none", "--all-containers", "--prefix", "--ignore-errors", "--tail=40"
            )
        )
    shop("delete", "deployments,jobs,poisonpolicies", "--all", "--wait=false")


def pytest_terminal_summary(terminalreporter):
    """Times are reported, never asserted: a busy machine must not fail a test."""
    for report in terminalreporter.stats.get("passed", ()):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{name}: {value}")
