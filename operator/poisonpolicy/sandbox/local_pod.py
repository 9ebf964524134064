"""An admitted pod, run as local processes: the part of a kubelet's job that the sandbox needs.

There are no images, namespaces or probes. A container's command runs on this machine, with its mount paths
replaced by local directories, so the pod must use free ports.
"""

import shutil
import sys
import tempfile
import threading
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.files import write_private
from poisonpolicy.sandbox.kubectl import Kubectl, KubectlError, Object
from poisonpolicy.sandbox.operator import POISONPOLICY, local_environment
from poisonpolicy.sandbox.process import Process, Service, poll

_PROGRAMS = {"poisonpolicy": POISONPOLICY, "python": (sys.executable,)}
_RESTART_SECONDS = 0.2
_REFRESH_SECONDS = 1


class SecretVolume:
    """A Secret's keys as files. As in a pod, each is a link through `..data`, so all change together."""

    def __init__(self, kubectl: Kubectl, secret: str, directory: Path) -> None:
        self.secret = secret
        self.directory = directory
        self._kubectl = kubectl
        self._data: dict[str, str] | None = None
        directory.mkdir(mode=0o700, parents=True)

    def refresh(self) -> bool:
        """Whether the volume has content. While the Secret cannot be read, it keeps what it had."""
        with suppress(KubectlError):
            data = self._kubectl.get("secret", self.secret).get("data", {})
            if data != self._data:
                self._write(data)
        return self._data is not None

    def _write(self, data: dict[str, str]) -> None:
        version = Path(tempfile.mkdtemp(prefix="..", dir=self.directory))
        for key, value in data.items():
            write_private(version / key, b64decode(value))
        current, draft = self.directory / "..data", self.directory / "..data_tmp"
        previous = current.resolve() if current.exists() else None
        draft.symlink_to(version.name)
        draft.replace(current)
        for key in data.keys() - (self._data or {}).keys():
            (self.directory / key).symlink_to(f"..data/{key}")
        for key in (self._data or {}).keys() - data.keys():
            (self.directory / key).unlink()
        if previous:
            shutil.rmtree(previous)
        self._data = data


class LocalPod(Service):
    """A context manager. It waits for the pod's Secrets, keeps them fresh, and restarts what exits."""

    def __init__(self, kubectl: Kubectl, pod: Object, directory: Path) -> None:
        spec = pod["spec"]
        self.directory = directory.absolute()
        self.processes: dict[str, Process] = {}
        self._sidecars = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy")]
        self._apps = spec["containers"]
        self._containers = {each["name"]: each for each in (*self._sidecars, *self._apps)}
        self.restarts = dict.fromkeys(self._containers, 0)
        self.directory.mkdir(parents=True, exist_ok=True)
        kubectl = kubectl.in_namespace(pod["metadata"]["namespace"])
        self._volumes = {
            each["name"]: SecretVolume(kubectl, each["secret"]["secretName"], self.directory / each["name"])
            for each in spec.get("volumes", ())
            if "secret" in each
        }
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def log(self, container: str) -> Path:
        return self.directory / f"{container}.log"

    def start(self, timeout: float = 120) -> None:
        for volume in self._volumes.values():
            if not poll(volume.refresh, timeout):
                raise SandboxError(f"The Secret {volume.secret} did not appear. Is its PoisonPolicy Ready?")
        for name in self._containers:
            self._run(name)
        self._repeat(self._restart_exited, _RESTART_SECONDS)
        self._repeat(lambda: [volume.refresh() for volume in self._volumes.values()], _REFRESH_SECONDS)

    def stop(self) -> None:
        """In the kubelet's order: preStop hooks, then the app, then the sidecars."""
        self._stop_threads()
        for name, container in self._containers.items():
            if hook := container.get("lifecycle", {}).get("preStop", {}).get("exec"):
                with self._launch(name, hook["command"]) as pre_stop:
                    pre_stop.wait()
        for container in (*self._apps, *reversed(self._sidecars)):
            self.processes[container["name"]].stop()

    def kill(self) -> None:
        self._stop_threads()
        for process in self.processes.values():
            process.kill()

    def _run(self, name: str) -> None:
        container = self._containers[name]
        self.processes[name] = self._launch(name, [*container["command"], *container.get("args", ())])

    def _launch(self, name: str, words: list[str]) -> Process:
        container = self._containers[name]
        mounts = {
            mount["mountPath"]: str(self._volumes[mount["name"]].directory)
            for mount in container.get("volumeMounts", ())
            if mount["name"] in self._volumes
        }
        command = [*_PROGRAMS.get(words[0], words[:1]), *(mounts.get(word, word) for word in words[1:])]
        variables = {each["name"]: each["value"] for each in container.get("env", ()) if "value" in each}
        return Process(
            name, command, log=self.log(name), env=local_environment() | variables, cwd=self.directory
        )

    def _restart_exited(self) -> None:
        for name, process in list(self.processes.items()):
            if not process.running:
                process.kill()
                self._run(name)
                self.restarts[name] += 1

    def _repeat(self, step: Callable[[], object], seconds: float) -> None:
        def loop() -> None:
            while not self._stopping.wait(seconds):
                step()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _stop_threads(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()
