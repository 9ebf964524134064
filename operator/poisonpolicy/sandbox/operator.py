"""The operator as a local process, installed from the real manifests and running under their RBAC."""

import os
import sys
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import yaml

from poisonpolicy.sandbox.control_plane import ControlPlane
from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.kubectl import Object
from poisonpolicy.sandbox.process import LOOPBACK, Process, free_port

NAMESPACE = "poisonpolicy-system"
SERVICE_ACCOUNT = "poisonpolicy-operator"
SIDECAR_IMAGE = "localhost/poisonpolicy:sandbox"
POISONPOLICY = (sys.executable, "-P", "-m", "poisonpolicy")


def install_manifests() -> list[Object]:
    """All of manifests/base but the CRDs. A wheel carries a copy; an editable install reads the checkout."""
    directory = Path(__file__).with_name("manifests")
    if not directory.is_dir():
        directory = Path(__file__).parents[3] / "manifests/base"
    resources = yaml.safe_load((directory / "kustomization.yaml").read_bytes())["resources"]
    return [
        manifest
        for name in resources
        if name.endswith(".yaml")
        for manifest in yaml.safe_load_all((directory / name).read_bytes())
    ]


def local_environment() -> dict[str, str]:
    """Our environment, less whatever could lead a program to another cluster or through a proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("KUBE") and not name.lower().endswith("_proxy")
    }


def answers(port: int, path: str) -> bool:
    connection = HTTPConnection(LOOPBACK, port, timeout=5)
    try:
        with suppress(OSError, HTTPException):
            connection.request("GET", path)
            return connection.getresponse().status == 200
        return False
    finally:
        connection.close()


class Operator:
    username = f"system:serviceaccount:{NAMESPACE}:{SERVICE_ACCOUNT}"

    def __init__(self, control_plane: ControlPlane, log: Path) -> None:
        self.log = log
        self.webhook_port = free_port()
        self.health_port = free_port()
        self.kubeconfig = control_plane.directory / "operator.kubeconfig"
        self.command = [
            *POISONPOLICY,
            "operator",
            f"--namespace={NAMESPACE}",
            f"--sidecar-image={SIDECAR_IMAGE}",
            f"--webhook-host={LOOPBACK}",
            f"--webhook-name={LOOPBACK}",
            f"--webhook-port={self.webhook_port}",
            f"--health-port={self.health_port}",
            f"--identity=sandbox-{self.health_port}",
        ]
        self._control_plane = control_plane
        self._process: Process | None = None

    @property
    def process(self) -> Process:
        if self._process is None:
            raise SandboxError("The operator is not running")
        return self._process

    @property
    def pid(self) -> int:
        return self.process.pid

    def install(self) -> None:
        """Apply the manifests. One thing differs from a real cluster: the webhook is called on loopback."""
        manifests = install_manifests()
        for manifest in manifests:
            for webhook in manifest.get("webhooks", ()):
                path = webhook["clientConfig"]["service"]["path"]
                webhook["clientConfig"] = {"url": f"https://{LOOPBACK}:{self.webhook_port}{path}"}
        self._control_plane.kubectl.apply(*manifests)
        self.log_in()

    def log_in(self, namespace: str = NAMESPACE) -> None:
        """As the service account that is installed in `namespace`."""
        kubectl = self._control_plane.kubectl
        token = kubectl.in_namespace(namespace)("create", "token", SERVICE_ACCOUNT, "--duration=8760h")
        self._control_plane.write_kubeconfig("operator", token.strip())

    def start(self, *, wait: bool = True) -> None:
        """Start it, unless it runs, and wait until it is ready."""
        if self._process is None or not self._process.running:
            self.kill()
            environment = local_environment() | {"KUBECONFIG": str(self.kubeconfig), "POD_ID": "sandbox"}
            self._process = Process("The operator", self.command, log=self.log, env=environment)
        if wait:
            self._process.wait_until(lambda: answers(self.health_port, "/readyz"))

    def stop(self) -> int:
        """Send SIGTERM, and return the exit code."""
        return self.process.stop()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
