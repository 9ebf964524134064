"""A real Apache Kafka node on loopback, which is both broker and KRaft controller."""

import base64
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from poisonpolicy.brokers.kafka.endpoint import Endpoint
from poisonpolicy.sandbox.files import write_private
from poisonpolicy.sandbox.java import ensure_jars, ensure_java
from poisonpolicy.sandbox.node import Node
from poisonpolicy.sandbox.process import LOOPBACK, Process, free_port, is_listening

DEFAULT_VERSION = "4.3.2"
# A quicker start and less memory, for a lower top speed.
QUICK_JVM = ("-Xms128m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")

_SMALL_AND_PROMPT = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.backoff.ms": "500",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "log.initial.task.delay.ms": "1000",
    "log.retention.check.interval.ms": "1000",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
}


def ensure_kafka(version: str = DEFAULT_VERSION) -> list[str]:
    """The command that runs a class of Kafka's."""
    # Kafka's artifact names no logger, and without one a node that fails says nothing.
    jars = ensure_jars(
        f"kafka-{version}", f"org.apache.kafka:kafka_2.13:{version}", "org.slf4j:slf4j-simple:1.7.36"
    )
    return [str(ensure_java()), "-cp", f"{jars}/*"]


@dataclass(frozen=True, slots=True)
class _Quorum:
    """What the nodes of one cluster share."""

    controller_ports: Sequence[int]
    cluster_id: str = field(
        default_factory=lambda: base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[:22]
    )


class Kafka(Node):
    """One node. It keeps its data and ports across restarts, and asks nobody to log in at `port`.

    `config` holds extra server properties. `listeners` maps the names of more listeners to their security
    protocols, and `ports` then has their ports. `users` maps names to passwords, for SCRAM.
    """

    def __init__(
        self,
        directory: Path,
        *,
        version: str = DEFAULT_VERSION,
        config: Mapping[str, str] | None = None,
        listeners: Mapping[str, str] | None = None,
        users: Mapping[str, str] | None = None,
        jvm: Sequence[str] = QUICK_JVM,
        quorum: _Quorum | None = None,
        node_id: int = 0,
    ) -> None:
        self.directory = directory.absolute()
        self.version = version
        self.config = dict(config or {})
        self.users = dict(users or {})
        self.node_id = node_id
        self.log = self.directory / "kafka.log"
        self._protocols = {"PLAINTEXT": "PLAINTEXT", **(listeners or {})}
        self.ports = {name: free_port() for name in self._protocols}
        self.port = self.ports["PLAINTEXT"]
        self.bootstrap = f"{LOOPBACK}:{self.port}"
        self.endpoint = Endpoint(((LOOPBACK, self.port),))
        self._quorum = quorum or _Quorum([free_port()])
        self._java = [*ensure_kafka(version), *jvm]

    def wait_until_ready(self) -> None:
        self.process.wait_until(lambda: is_listening(self.port) and self._is_in_the_cluster())

    def _launch(self) -> Process:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lines = (f"{name}={value}\n" for name, value in self._properties().items())
        write_private(self.directory / "server.properties", "".join(lines))
        if not (self.directory / "data/meta.properties").exists():
            self._format()
        return self._run("kafka.Kafka", "server.properties")

    def _is_in_the_cluster(self) -> bool:
        client = AdminClient(self.endpoint.client_settings("sandbox") | {"log_level": 0})
        try:
            return self.node_id in client.list_topics(timeout=2).brokers
        except KafkaException:
            return False

    def _format(self) -> None:
        # With `=`, as an id may start with a dash.
        arguments = ["format", f"--cluster-id={self._quorum.cluster_id}", "--config=server.properties"]
        for name, password in self.users.items():
            arguments += (
                f"--add-scram=SCRAM-SHA-{bits}=[name={name},password={password}]" for bits in (256, 512)
            )
        with self._run("kafka.tools.StorageTool", *arguments) as tool:
            if tool.wait() != 0:
                raise tool.failure("could not format its storage")

    def _run(self, main_class: str, *arguments: str) -> Process:
        options = [
            "-XX:-UsePerfData",
            "-Djava.net.preferIPv4Stack=true",
            # Compression libraries unpack themselves there, and a kill leaves them behind.
            f"-Djava.io.tmpdir={self.directory}",
            "-Dorg.slf4j.simpleLogger.showDateTime=true",
            "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
        ]
        # Nothing is inherited: JAVA_TOOL_OPTIONS could open a JMX port on every interface.
        environment = {"PATH": os.defpath, "LANG": "C.UTF-8"}
        command = [*self._java, *options, main_class, *arguments]
        return Process("Kafka", command, log=self.log, env=environment, cwd=self.directory)

    def _properties(self) -> dict[str, object]:
        controllers = self._quorum.controller_ports
        copies = min(len(controllers), 3)
        listeners = ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in self.ports.items())
        protocols = self._protocols | {"CONTROLLER": "PLAINTEXT"}
        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "log.dirs": "data",
            "controller.quorum.voters": ",".join(
                f"{n}@{LOOPBACK}:{port}" for n, port in enumerate(controllers)
            ),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": f"{listeners},CONTROLLER://{LOOPBACK}:{controllers[self.node_id]}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            "min.insync.replicas": copies // 2 + 1,
            "transaction.state.log.min.isr": copies // 2 + 1,
            **_SMALL_AND_PROMPT,
            **self.config,
        }


@contextmanager
def cluster(
    directory: Path, size: int = 3, *, version: str = DEFAULT_VERSION, config: Mapping[str, str] | None = None
) -> Iterator[list[Kafka]]:
    """Running nodes that form one cluster. By default a topic has three copies, of which two must agree."""
    quorum = _Quorum([free_port() for _ in range(size)])
    nodes = [
        Kafka(directory / f"node-{index}", version=version, config=config, quorum=quorum, node_id=index)
        for index in range(size)
    ]
    with ExitStack() as running:
        for node in nodes:
            running.callback(node.kill)
            node.start(wait=False)
        for node in nodes:
            node.wait_until_ready()
        yield nodes
