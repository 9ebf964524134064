"""A real Kubernetes control plane on loopback. It has no scheduler and no node, so pods stay Pending."""

import json
import secrets
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from poisonpolicy.sandbox.files import write_private
from poisonpolicy.sandbox.kubectl import Kubectl
from poisonpolicy.sandbox.process import LOOPBACK, Process, free_port, is_listening
from poisonpolicy.sandbox.tools import ensure_installed

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
    ],
}


def ensure_kubernetes() -> Path:
    return ensure_installed("kubernetes", "etcd", "kubernetes-server=1.34", "kubernetes-client=1.34")


class ControlPlane:
    """Only in a private network namespace may `address` be other than loopback, for pods to reach it."""

    def __init__(self, directory: Path, address: str = LOOPBACK) -> None:
        self.directory = directory.absolute()
        self.address = address
        self.port = free_port()
        self.audit_log = self.directory / "audit.log"
        self.processes: dict[str, Process] = {}
        self._programs = ensure_kubernetes()
        self._etcd_port = free_port()
        self._certificate = self.directory / "certs/apiserver.crt"
        self._signing_key = self.directory / "service-accounts.key"

        self.directory.mkdir(mode=0o700, parents=True)
        token = secrets.token_hex(16)
        self.kubectl = Kubectl(self._programs / "kubectl", self.write_kubeconfig("admin", token))
        write_private(self.directory / "tokens.csv", f"{token},admin,admin,system:masters\n")
        write_private(self.directory / "audit-policy.json", json.dumps(_AUDIT_POLICY))
        key = ec.generate_private_key(ec.SECP256R1())
        write_private(
            self._signing_key,
            key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()),
        )

    def write_kubeconfig(self, user: str, token: str) -> Path:
        cluster = {
            "server": f"https://{self.address}:{self.port}",
            "certificate-authority": str(self._certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
            "current-context": "sandbox",
        }
        return write_private(self.directory / f"{user}.kubeconfig", json.dumps(config, indent=2))

    def start_etcd(self) -> None:
        clients, peers = (f"http://{LOOPBACK}:{port}" for port in (self._etcd_port, free_port()))
        self._run(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        ).wait_until(lambda: is_listening(self._etcd_port))

    def start_api_server(self) -> None:
        self._run(
            "kube-apiserver",
            f"--etcd-servers=http://{LOOPBACK}:{self._etcd_port}",
            f"--cert-dir={self._certificate.parent}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            # The Service `kubernetes` cannot have a loopback address as its endpoint.
            f"--endpoint-reconciler-type={'none' if self.address == LOOPBACK else 'lease'}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._signing_key}",
            f"--service-account-signing-key-file={self._signing_key}",
            f"--audit-policy-file={self.directory / 'audit-policy.json'}",
            f"--audit-log-path={self.audit_log}",
        ).wait_until(
            lambda: is_listening(self.port, self.address) and self.kubectl.succeeds("get", "--raw=/readyz")
        )

    def start_controller_manager(self) -> None:
        """Install CRDs first: its garbage collector takes up to 30 s to notice later ones."""
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubectl.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--service-account-private-key-file={self._signing_key}",
            f"--root-ca-file={self._certificate}",
            f"--flex-volume-plugin-dir={self.directory / 'volume-plugins'}",
        )

    def wait_for_namespace(self, name: str) -> None:
        """Until it can hold pods."""
        self.processes["kube-controller-manager"].wait_until(
            lambda: self.kubectl.succeeds("get", "serviceaccount/default", f"--namespace={name}")
        )

    def kill(self) -> None:
        while self.processes:
            self.processes.popitem()[1].kill()

    def _run(self, name: str, *arguments: str) -> Process:
        self.processes[name] = Process(
            name, [self._programs / name, *arguments], log=self.directory / f"{name}.log", env={}
        )
        return self.processes[name]
