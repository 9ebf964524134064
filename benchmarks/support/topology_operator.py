"""RabbitMQ's messaging-topology-operator, and a policy's broker objects as its resources."""

import os
from pathlib import Path

from benchmarks.support.fleet import NAMESPACE, VHOST, objects_of
from poisonpolicy.sandbox.operator import answers
from poisonpolicy.sandbox.process import LOOPBACK, Process, free_port
from poisonpolicy.topology.objects import Binding, Exchange, Permissions, Queue
from tests.support.policies import secret

PROGRAM_VARIABLE, CRDS_VARIABLE = "POISONPOLICY_BENCH_TOPOLOGY", "POISONPOLICY_BENCH_TOPOLOGY_CRDS"
API_VERSION = "rabbitmq.com/v1beta1"
_CONNECTION = "topology-operator"

# It watches this kind, which belongs to RabbitMQ's cluster operator, even when no resource refers to one.
_CLUSTERS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "rabbitmqclusters.rabbitmq.com"},
    "spec": {
        "group": "rabbitmq.com",
        "scope": "Namespaced",
        "names": {"kind": "RabbitmqCluster", "plural": "rabbitmqclusters"},
        "versions": [
            {
                "name": "v1beta1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }
        ],
    },
}


def is_given():
    return PROGRAM_VARIABLE in os.environ and CRDS_VARIABLE in os.environ


def start(fleet, running, at_once):
    """With no webhooks and no metrics, logging only errors. `running` is an ExitStack."""
    sandbox, rabbitmq, port = fleet.sandbox, fleet.sandbox.rabbitmq, free_port()
    sandbox.kubectl("apply", "--server-side", "--filename", os.environ[CRDS_VARIABLE])
    sandbox.kubectl.apply(_CLUSTERS)
    fleet.wait_for_crds()
    url = f"http://{LOOPBACK}:{rabbitmq.management_port}"
    connection = secret(_CONNECTION, username=rabbitmq.username, password=rabbitmq.password, uri=url)
    connection["metadata"]["labels"] = {"rabbitmq.com/topology-operator": "true"}
    fleet.kubectl.apply(connection)
    process = Process(
        "The topology operator",
        [
            Path(os.environ[PROGRAM_VARIABLE]),
            "--metrics-bind-address=0",
            f"--health-probe-bind-address={LOOPBACK}:{port}",
            "--zap-devel=false",
            "--zap-log-level=error",
        ],
        log=sandbox.state / "topology-operator.log",
        env={
            "KUBECONFIG": str(sandbox.kubectl.kubeconfig),
            "OPERATOR_NAMESPACE": NAMESPACE,
            "ENABLE_WEBHOOKS": "false",
            "MAX_CONCURRENT_RECONCILES": str(at_once),
        },
    )
    running.callback(process.kill)
    process.wait_until(lambda: answers(port, "/readyz"))
    return process


def resources(policies):
    """By plural, in the order that spares it retries. It has no resource for a policy's claim."""
    permissions = objects_of(policies, Permissions)
    specs = {
        "Exchange": [
            {"name": it.name, "type": it.type, "durable": True, "arguments": it.arguments, "vhost": VHOST}
            for it in objects_of(policies, Exchange)
        ],
        "Queue": [
            {"name": it.name, "type": it.type, "durable": True, "arguments": it.arguments, "vhost": VHOST}
            for it in objects_of(policies, Queue)
        ],
        # As we do, it makes up each user's password, and keeps it in a Secret.
        "User": [{} for _ in permissions],
        "Binding": [
            {
                "source": it.source,
                "routingKey": it.key,
                "destination": it.destination,
                "destinationType": "queue",
                "vhost": VHOST,
            }
            for it in objects_of(policies, Binding)
        ],
        "Permission": [
            {
                "userReference": {"name": f"user-{number}"},
                "permissions": {"configure": it.configure, "write": it.write, "read": it.read},
                "vhost": VHOST,
            }
            for number, it in enumerate(permissions)
        ],
    }
    broker = {"rabbitmqClusterReference": {"connectionSecret": {"name": _CONNECTION}}}
    return {
        f"{kind.lower()}s": [
            {
                "apiVersion": API_VERSION,
                "kind": kind,
                "metadata": {"name": f"{kind.lower()}-{number}"},
                "spec": spec | broker,
            }
            for number, spec in enumerate(listed)
        ]
        for kind, listed in specs.items()
    }
