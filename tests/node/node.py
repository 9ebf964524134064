"""One real Kubernetes node: a control plane, a scheduler, containerd, a kubelet, kube-proxy and DNS."""

import json
import os
import subprocess
from pathlib import Path

from poisonpolicy.sandbox.control_plane import ControlPlane, ensure_kubernetes
from poisonpolicy.sandbox.kafka import ensure_kafka
from poisonpolicy.sandbox.process import Process, Service
from poisonpolicy.sandbox.rabbitmq import ensure_rabbitmq
from poisonpolicy.sandbox.tools import ensure_installed
from tests.node.images import PAUSE_IMAGE
from tests.node.isolation import NODE_ADDRESS, NODE_NAME
from tests.support.programs import KAFKA_VERSION, RABBITMQ_VERSION, program

# Lists the image archives. It is set only inside the node's namespaces.
IMAGES_VARIABLE = "POISONPOLICY_NODE_IMAGES"

_POD_RANGE = "10.244.0.0/24"
_CONTAINERD_SOCKET = "/run/containerd/containerd.sock"


def fetch_programs():
    ensure_kubernetes()
    ensure_rabbitmq(RABBITMQ_VERSION)
    ensure_kafka(KAFKA_VERSION)
    program("helm")
    _coredns()


def _coredns():
    return ensure_installed("coredns", "coredns") / "coredns"


class Node(Service):
    def __init__(self, directory):
        self.directory = directory
        self._control_plane = ControlPlane(directory / "kubernetes", NODE_ADDRESS)
        self.kubectl = self._control_plane.kubectl
        self._programs = ensure_kubernetes()
        self._kubeconfig = f"--kubeconfig={self.kubectl.kubeconfig}"
        self._processes = []

    def start(self):
        self._start_containerd()
        imports = [
            self._run("ctr", "--namespace=k8s.io", "images", "import", archive)
            for archive in os.environ[IMAGES_VARIABLE].split(os.pathsep)
        ]
        self._control_plane.start_etcd()
        self._control_plane.start_api_server()
        self._control_plane.start_controller_manager()
        self._run(
            self._programs / "kube-scheduler", self._kubeconfig, "--leader-elect=false", "--secure-port=0"
        )
        kubelet = self._start_kubelet()
        self._start_proxy()
        self._start_dns()
        for each in imports:
            assert each.wait() == 0, each.log.read_text()
        kubelet.wait_until(
            lambda: self.kubectl.succeeds("wait", "--for=condition=Ready", f"node/{NODE_NAME}")
        )

    def kill(self):
        for process in reversed(self._processes):
            process.kill()
        self._control_plane.kill()

    def wait_for_namespace(self, name):
        self._control_plane.wait_for_namespace(name)

    def process_of(self, container_status):
        """The first process of a running container, for a test to send it what no pod can: SIGSTOP."""
        container = container_status["containerID"].removeprefix("containerd://")
        tasks = subprocess.check_output(["ctr", "--namespace=k8s.io", "tasks", "list"], text=True)
        [pid] = [row[1] for row in map(str.split, tasks.splitlines()) if row[0] == container]
        return int(pid)

    def _start_containerd(self):
        bridge = {
            "type": "bridge",
            "bridge": "cni0",
            "isDefaultGateway": True,
            "hairpinMode": True,
            "ipam": {"type": "host-local", "subnet": _POD_RANGE},
        }
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        networks = self._write("cni/pods.conflist", json.dumps(network)).parent
        settings = f"""
            version = 2
            # It would make /opt/containerd on the machine.
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE_IMAGE}"
            # Root in a container may not lower its OOM score.
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{networks}"}}
        """
        containerd = self._run("containerd", f"--config={self._write('containerd.toml', settings)}")
        containerd.wait_until(Path(_CONTAINERD_SOCKET).exists)

    def _start_kubelet(self):
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{_CONTAINERD_SOCKET}",
            "cgroupDriver": "cgroupfs",
            "failSwapOn": False,
            "oomScoreAdj": 0,
            # Only this network namespace can reach it.
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [NODE_ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": str(self._write("resolv.conf", "")),
            "volumePluginDir": str(self.directory / "volume-plugins"),
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
            # These only shorten waits: for an edited Secret, and for a crashed container's restart.
            "syncFrequency": "2s",
            "featureGates": {"KubeletCrashLoopBackOffMax": True},
            "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
        }
        return self._run(
            self._programs / "kubelet",
            self._kubeconfig,
            f"--config={self._write('kubelet.json', json.dumps(settings))}",
            f"--node-ip={NODE_ADDRESS}",
        )

    def _start_proxy(self):
        self._run(
            self._programs / "kube-proxy",
            self._kubeconfig,
            f"--cluster-cidr={_POD_RANGE}",
            # Zero leaves the machine's settings as they are.
            "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0",
            "--conntrack-tcp-timeout-close-wait=0",
            "--oom-score-adj=0",
        )

    def _start_dns(self):
        corefile = f"""
            .:53 {{
                bind {NODE_ADDRESS}
                errors
                kubernetes cluster.local {{
                    kubeconfig {self.kubectl.kubeconfig} sandbox
                }}
            }}
        """
        self._run(_coredns(), "-conf", self._write("Corefile", corefile))

    def _write(self, name, text):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    def _run(self, path, *arguments):
        name = Path(path).name
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.directory)}
        process = Process(name, [path, *arguments], log=self.directory / f"{name}.log", env=environment)
        self._processes.append(process)
        return process
