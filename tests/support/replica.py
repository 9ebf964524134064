"""A pod as two local processes, the real sidecar and the scripted app, restarted as a kubelet would."""

import json
import os
import signal
import subprocess
import sys
import threading
import urllib.request
from dataclasses import replace
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from poisonpolicy.api.settings import SETTINGS_KEY, Settings
from poisonpolicy.sandbox.files import write_private
from poisonpolicy.sandbox.operator import POISONPOLICY
from poisonpolicy.sandbox.process import Process, free_port, is_listening
from tests.support.waiting import eventually

SIDECAR = [*POISONPOLICY, "sidecar"]


class AppNotes:
    """What a scripted app writes down, read as it grows."""

    def __init__(self, folder):
        self._path = folder / "calls.jsonl"
        self._path.touch()
        self._read_up_to = 0

    def new(self):
        with self._path.open("rb") as file:
            file.seek(self._read_up_to)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._read_up_to += len(whole_lines) + len(newline)
        return map(json.loads, whole_lines.splitlines())


class Container:
    """Starts its command again whenever it ends, until it is stopped."""

    def __init__(self, name, command, folder, env=None):
        self.log = folder / f"{name}.log"
        self.command = command
        self.starts = 0
        self._exit_codes = set()
        self._name, self._env, self._pid_file = name, env, folder / f"{name}.pid"
        self._wanted = threading.Event()
        self._lock = threading.Lock()
        self._keeper = self.process = None

    @property
    def broke_down(self):
        """Whether it met an error that it did not expect, in Python or in a library's C."""
        if self._exit_codes & {-signal.SIGABRT, -signal.SIGSEGV}:
            return True
        return self.log.exists() and "Traceback" in self.log.read_text()

    def start(self):
        if not self._wanted.is_set():
            self._wanted.set()
            self._spawn()
            self._keeper = threading.Thread(target=self._keep, daemon=True)
            self._keeper.start()

    def signal(self, number):
        with self._lock:
            if self.process.running:
                os.kill(self.process.pid, number)

    def stop(self, grace=0):
        """SIGTERM, then SIGKILL after `grace` seconds. Returns the exit code."""
        with self._lock:
            if not self._wanted.is_set():
                return None
            self._wanted.clear()
            code = self.process.stop(grace) if grace else self.process.kill()
        self._keeper.join()
        return code

    def _spawn(self):
        self.process = Process(self._name, self.command, log=self.log, env=self._env)
        write_private(self._pid_file, b"%d" % self.process.pid)
        self.starts += 1

    def _keep(self):
        while True:
            self._exit_codes.add(self.process.wait())
            with self._lock:
                if not self._wanted.is_set():
                    return
                self.process.kill()
                self._spawn()


class Replica:
    """`secrets` maps each policy's name to the keys of its Secret."""

    def __init__(self, folder, secrets, work_seconds=0, addresses=None, sidecar_command=SIDECAR):
        folder.mkdir(parents=True)
        self.folder = folder
        self.app_port, self.port = free_port(), free_port()
        self.addresses = addresses
        self._calls, self._app_notes = [], AppNotes(folder)
        self.mode("")
        configs = []
        for policy, secret in secrets.items():
            self.mount(policy, secret)
            configs += ["--config", folder / policy]
        app = [sys.executable, Path(__file__).with_name("scripted_app.py"), str(self.app_port), folder]
        self.app = Container("app", app, folder, os.environ | {"WORK_SECONDS": str(work_seconds)})
        self.sidecar = Container("sidecar", [*sidecar_command, *configs, "--port", str(self.port)], folder)

    def mount(self, policy, secret):
        """Replicas share one loopback, so each gets its own app port, and may reach the broker by a proxy."""
        settings = Settings.from_json(secret[SETTINGS_KEY])
        broker = replace(settings.broker, addresses=self.addresses or settings.broker.addresses)
        settings = replace(settings, app=replace(settings.app, port=self.app_port), broker=broker)
        (self.folder / policy).mkdir(exist_ok=True)
        for key, content in (secret | {SETTINGS_KEY: settings.to_json().encode()}).items():
            write_private(self.folder / policy / key, content)

    def start(self):
        self.app.start()
        self.sidecar.start()
        return self

    def kill(self):
        self.sidecar.stop()
        self.app.stop()

    def drain(self):
        eventually(lambda: is_listening(self.port))
        subprocess.run([*POISONPOLICY, "drain", "--port", str(self.port)], check=True)

    def terminate(self):
        """The kubelet's order: the app's SIGTERM races the preStop hook, and the sidecar's comes last."""
        eventually(lambda: is_listening(self.port))
        self.app.stop()
        self.drain()
        return self.sidecar.stop(grace=60)

    def mode(self, verb):
        write_private(self.folder / "mode", verb)

    def _notes(self):
        self._calls += self._app_notes.new()
        return self._calls

    def calls(self, starting=""):
        """The requests that the app got, for bodies with this start."""
        return [call for call in self._notes() if "headers" in call and call["body"].startswith(starting)]

    def handled(self):
        """The bodies that the app reported done, in order, with repeats."""
        return [call["body"] for call in self._notes() if "handled" in call]

    def events(self, name):
        lines = self.sidecar.log.read_text().split("\n")[:-1]
        return [
            event for line in lines if line.startswith("{") and (event := json.loads(line))["event"] == name
        ]

    def wait_paused(self, cause):
        eventually(lambda: [it for it in self.events("paused") if it["cause"] == cause], timeout=90)

    def metric(self, name, **labels):
        """The sum of the samples with these labels."""
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/metrics", timeout=30) as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = [sample for family in families for sample in family.samples]
        return sum(
            sample.value
            for sample in samples
            if sample.name == f"poisonpolicy_sidecar_{name}" and labels.items() <= sample.labels.items()
        )

    def peak_memory_mib(self):
        status = Path(f"/proc/{self.sidecar.process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024
