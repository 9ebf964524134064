"""A real RabbitMQ node on loopback."""

import os
import secrets
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.node import Node
from poisonpolicy.sandbox.process import LOOPBACK, Process, free_port, is_listening
from poisonpolicy.sandbox.tools import ensure_installed

DEFAULT_VERSION = "4"


def ensure_rabbitmq(version: str = DEFAULT_VERSION) -> Path:
    return ensure_installed(f"rabbitmq-{version}", f"rabbitmq-server={version}")


class _ErlangNetwork:
    """What the nodes of one cluster share: a cookie, and a port mapper that runs while any of them does.

    Left to itself, Erlang starts the port mapper as a daemon on every interface and never stops it.
    """

    def __init__(self, programs: Path, log: Path) -> None:
        self.cookie = secrets.token_hex(16)
        self.port = free_port()
        self._command = [str(programs / "epmd"), "-address", LOOPBACK, "-port", str(self.port)]
        self._log = log
        self._members: set[str] = set()
        self._epmd: Process | None = None

    def enter(self, node: str) -> None:
        self._members.add(node)
        if self._epmd is None:
            self._epmd = Process("epmd", self._command, log=self._log)
            self._epmd.wait_until(lambda: is_listening(self.port))

    def leave(self, node: str) -> None:
        self._members.discard(node)
        if self._epmd and not self._members:
            self._epmd.kill()
            self._epmd = None


class RabbitMQ(Node):
    """One node, with the management plugin. It keeps its data, ports and password across restarts.

    `config` holds extra lines of rabbitmq.conf. A node made with a `peer` can `join` it.
    """

    def __init__(
        self,
        directory: Path,
        *,
        version: str = DEFAULT_VERSION,
        config: Sequence[str] = (),
        peer: "RabbitMQ | None" = None,
    ) -> None:
        self.directory = directory.absolute()
        self.version = version
        self.config = list(config)
        self.log = self.directory / "rabbitmq.log"
        self.amqp_port = free_port()
        self.management_port = free_port()
        self.node = f"rabbit-{self.amqp_port}@localhost"
        self.username = "admin"
        self.password: str = peer.password if peer else secrets.token_hex(16)
        self._distribution_port = free_port()
        self._programs = ensure_rabbitmq(version)
        self._network: _ErlangNetwork = peer._network if peer else _ErlangNetwork(self._programs, self.log)

    @property
    def amqp_url(self) -> str:
        return f"amqp://{self.username}:{self.password}@{LOOPBACK}:{self.amqp_port}/"

    @property
    def management_url(self) -> str:
        """With credentials, and no trailing slash."""
        return f"http://{self.username}:{self.password}@{LOOPBACK}:{self.management_port}"

    def wait_until_ready(self) -> None:
        self.process.wait_until(lambda: is_listening(self.management_port) and is_listening(self.amqp_port))

    def kill(self) -> None:
        super().kill()
        self._network.leave(self.node)

    def ctl(self, *arguments: str, program: str = "rabbitmqctl") -> str:
        """Run rabbitmqctl, or a sibling such as rabbitmq-queues, against this node and return its output."""
        done = subprocess.run(
            [self._script(program), "--quiet", *arguments],
            env=self._environment(),
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        if done.returncode != 0:
            raise SandboxError(f"{program} {arguments[0]} failed: {done.stderr}{done.stdout}")
        return done.stdout

    def join(self, peer: "RabbitMQ") -> None:
        """Forget this node's data and become a member of `peer`'s cluster."""
        # No `reset`: joining does its own, and on 4.2 one beforehand unlinks files that are still in use.
        for command in (["stop_app"], ["join_cluster", peer.node], ["start_app"]):
            self.ctl(*command)
        self.wait_until_ready()
        self.flush()

    def flush(self) -> None:
        """Write out Raft's registry, which lags: a kill would make the node forget a new cluster or queue."""
        self.ctl("eval", "[dets:sync(Table) || Table <- dets:all()].")

    def _launch(self) -> Process:
        self._write_files()
        self._network.enter(self.node)
        command: list[str | Path] = [self._script("rabbitmq-server"), "-noinput"]
        return Process("RabbitMQ", command, log=self.log, env=self._environment(), cwd=self.directory)

    def _script(self, name: str) -> Path:
        return self._programs.parent / "lib/rabbitmq/sbin" / name

    def _write_files(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lines = [
            f"listeners.tcp.default = {LOOPBACK}:{self.amqp_port}",
            f"management.tcp.ip = {LOOPBACK}",
            f"management.tcp.port = {self.management_port}",
            f"distribution.listener.interface = {LOOPBACK}",
            f"default_user = {self.username}",
            f"default_pass = {self.password}",
            "log.console.use_colors = off",
            *self.config,
        ]
        for name, text in {
            "rabbitmq.conf": "\n".join(lines) + "\n",
            "enabled_plugins": "[rabbitmq_management].\n",
            ".erlang.cookie": self._network.cookie,
        }.items():
            (self.directory / name).touch(mode=0o600)
            (self.directory / name).write_text(text)

    def _environment(self) -> dict[str, str]:
        # Nothing is inherited, and every file is named: the machine may have a RabbitMQ of its own.
        return {
            "PATH": f"{self._programs}:{os.defpath}",
            "HOME": str(self.directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self._network.port),
            # For every VM, so also for the command-line tools and for the helper that a node starts.
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
            "+sbwt none +sbwtdcpu none +sbwtdio none",
            "ERL_CRASH_DUMP_SECONDS": "0",
            # Makes the start script exec the VM, so that our signals reach the VM and not a shell.
            "RABBITMQ_ALLOW_INPUT": "true",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_CONF_ENV_FILE": str(self.directory / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.directory / "rabbitmq.conf"),
            "RABBITMQ_CONFIG_FILES": str(self.directory / "conf.d"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.directory / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.directory / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.directory / "data"),
            "RABBITMQ_LOG_BASE": str(self.directory),
            "RABBITMQ_LOGS": "-",
        }


@contextmanager
def cluster(
    directory: Path, size: int = 3, *, version: str = DEFAULT_VERSION, config: Sequence[str] = ()
) -> Iterator[list[RabbitMQ]]:
    """Running nodes that form one cluster."""
    nodes: list[RabbitMQ] = []
    with ExitStack() as running:
        for index in range(size):
            peer = nodes[0] if nodes else None
            nodes.append(RabbitMQ(directory / f"node-{index}", version=version, config=config, peer=peer))
            running.callback(nodes[-1].kill)
            nodes[-1].start(wait=False)
        for node in nodes:
            node.wait_until_ready()
        for node in nodes[1:]:
            node.join(nodes[0])
        yield nodes
