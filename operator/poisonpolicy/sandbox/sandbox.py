"""Kubernetes, message brokers and the operator together, in one directory."""

import fcntl
import json
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from poisonpolicy.api.crd import definitions
from poisonpolicy.sandbox.control_plane import ControlPlane
from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.files import write_private
from poisonpolicy.sandbox.kafka import Kafka
from poisonpolicy.sandbox.kubectl import Kubectl, Object
from poisonpolicy.sandbox.node import Node
from poisonpolicy.sandbox.operator import Operator
from poisonpolicy.sandbox.process import LOOPBACK, Process
from poisonpolicy.sandbox.rabbitmq import DEFAULT_VERSION, RabbitMQ

_OPTED_IN_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {
        "name": "probe",
        "labels": {"poisonpolicy.dev/inject": "true"},
        "annotations": {"poisonpolicy.dev/policies": "probe"},
    },
    "spec": {"containers": [{"name": "app", "image": "app"}]},
}


def broker_manifests(rabbitmq: RabbitMQ, name: str = "rabbitmq") -> list[Object]:
    """A MessageBroker for this node, and its Secret."""
    secret = f"{name}-credentials"
    return [
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": secret},
            "stringData": {"username": rabbitmq.username, "password": rabbitmq.password},
        },
        {
            "apiVersion": "poisonpolicy.dev/v1alpha1",
            "kind": "MessageBroker",
            "metadata": {"name": name},
            "spec": {
                "rabbitmq": {
                    "addresses": [f"{LOOPBACK}:{rabbitmq.amqp_port}"],
                    "managementUrl": f"http://{LOOPBACK}:{rabbitmq.management_port}",
                    "vhost": "/",
                    "credentialsSecret": {"name": secret},
                }
            },
        },
    ]


def kafka_manifest(kafka: Kafka, name: str = "kafka") -> Object:
    return {
        "apiVersion": "poisonpolicy.dev/v1alpha1",
        "kind": "MessageBroker",
        "metadata": {"name": name},
        "spec": {"kafka": {"addresses": [kafka.bootstrap]}},
    }


class Sandbox:
    """A context manager. Every run starts empty, and leaves its logs in `state`.

    It has `rabbitmq` and `kafka` only if it is given their versions.
    """

    control_plane: ControlPlane
    kubectl: Kubectl
    rabbitmq: RabbitMQ
    kafka: Kafka
    operator: Operator

    def __init__(
        self,
        directory: Path,
        *,
        rabbitmq_version: str | None = DEFAULT_VERSION,
        kafka_version: str | None = None,
        report: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.directory = directory.absolute()
        self.description = self.directory / "sandbox.json"
        self.state = self.directory / "sandbox-state"
        self._rabbitmq_version = rabbitmq_version
        self._kafka_version = kafka_version
        self._brokers: list[Node] = []
        self._report = report

    @property
    def processes(self) -> list[Process]:
        brokers = [broker.process for broker in self._brokers]
        return [*self.control_plane.processes.values(), *brokers, self.operator.process]

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._claim_directory(cleanup)
            self._start(cleanup)
            cleanup.callback(self.description.unlink, missing_ok=True)
            self._describe()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _claim_directory(self, cleanup: ExitStack) -> None:
        lock = self.directory / "sandbox.lock"
        # The lock file stays, as the sign that what we are about to delete is an earlier sandbox's.
        for path in (self.state, self.description):
            if path.exists() and not lock.exists():
                raise SandboxError(f"{path} was not made by a sandbox. Move it, or choose another directory.")
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            fcntl.flock(cleanup.enter_context(lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            self.description.unlink(missing_ok=True)
            if self.state.exists():
                shutil.rmtree(self.state)
            self.state.mkdir(mode=0o700)
        except BlockingIOError:
            raise SandboxError(
                f"A sandbox is already running in {self.directory}. Stop it, or choose another directory."
            ) from None
        except OSError as error:
            raise SandboxError(f"Cannot use {self.directory}: {error}") from error

    def _start(self, cleanup: ExitStack) -> None:
        manifests = []
        if self._rabbitmq_version:
            self.rabbitmq = RabbitMQ(self.state / "rabbitmq", version=self._rabbitmq_version)
            self._brokers.append(self.rabbitmq)
            manifests += broker_manifests(self.rabbitmq)
        if self._kafka_version:
            self.kafka = Kafka(self.state / "kafka", version=self._kafka_version)
            self._brokers.append(self.kafka)
            manifests.append(kafka_manifest(self.kafka))
        self.control_plane = ControlPlane(self.state / "kubernetes")
        self.kubectl = self.control_plane.kubectl
        self.operator = Operator(self.control_plane, self.state / "operator.log")
        parts: list[Node | ControlPlane | Operator] = [*self._brokers, self.control_plane, self.operator]
        for part in parts:
            cleanup.callback(part.kill)

        *others, last = "etcd", "kube-apiserver", *(type(broker).__name__ for broker in self._brokers)
        self._report(f"Starting {', '.join(others)} and {last}")
        for broker in self._brokers:
            broker.start(wait=False)
        self.control_plane.start_etcd()
        self.control_plane.start_api_server()

        self._report("Installing the CRDs and the operator's manifests")
        self.kubectl.apply(*definitions())
        self.operator.install()
        self.kubectl("wait", "--for=condition=Established", "crds", "--all", "--timeout=120s")
        self.control_plane.start_controller_manager()
        for broker in self._brokers:
            broker.wait_until_ready()
        self.kubectl.apply(*manifests)

        self._report("Starting the operator")
        self.operator.start()
        self.control_plane.wait_for_namespace("default")
        # The API server learns of the webhook's certificate a moment after the operator has published it.
        self.operator.process.wait_until(
            lambda: self.kubectl.succeeds(
                "create", "--dry-run=server", "--filename=-", stdin=json.dumps(_OPTED_IN_POD)
            )
        )

    def _describe(self) -> None:
        description = {
            "kubeconfig": str(self.kubectl.kubeconfig),
            "kubectl": str(self.kubectl.program),
            "operatorPid": self.operator.pid,
        }
        if self._rabbitmq_version:
            description |= {"amqpUrl": self.rabbitmq.amqp_url, "managementUrl": self.rabbitmq.management_url}
        if self._kafka_version:
            description["kafkaBootstrap"] = self.kafka.bootstrap
        write_private(self.description, json.dumps(description, indent=2) + "\n")
