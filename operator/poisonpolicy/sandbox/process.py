"""Child processes that cannot outlive us.

Each child joins the process group of a guard, a shell that waits for the end of a pipe and then kills the
group. Only we hold the other end, so the kernel closes it however we die, SIGKILL included. The guard starts
first, so no child is ever unguarded. A terminal's Ctrl-C does not reach the group: we stop it in order.
"""

import random
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from poisonpolicy.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"

_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0")
# Below the kernel's ephemeral range, so no outgoing connection takes a port while its server is down.
_PORT_BLOCKS = range(10_000, 32_000, 50)
_block_claims: list[socket.socket] = []
_unused_ports: list[int] = []


def free_port() -> int:
    """One that no other call gets, in any process, for as long as this process lives."""
    while True:
        if not _unused_ports:
            _claim_block()
        port = _unused_ports.pop()
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port


def _claim_block() -> None:
    """Whoever has bound the first port of a block owns the rest, even while no server listens on them."""
    claim = socket.socket()
    # Not the global generator: test runners seed it alike in every process.
    for first in random.SystemRandom().sample(_PORT_BLOCKS, len(_PORT_BLOCKS)):
        with suppress(OSError):
            claim.bind((LOOPBACK, first))
            _block_claims.append(claim)
            _unused_ports.extend(range(first + 1, first + _PORT_BLOCKS.step))
            return
    claim.close()
    raise SandboxError(f"No ports are free from {_PORT_BLOCKS.start} to {_PORT_BLOCKS.stop}")


def is_listening(port: int, address: str = LOOPBACK) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address, port)) == 0


def poll(check: Callable[[], object], timeout: float, interval: float = 0.1) -> bool:
    """Whether `check()` came true in time."""
    deadline = time.monotonic() + timeout
    while not check():
        if time.monotonic() > deadline:
            return False
        time.sleep(interval)
    return True


class Service(ABC):
    """Processes that run for the length of a `with` block. A start that fails halfway leaves none."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Process:
    """A running program and all that it starts. Output is appended to `log`, or else goes where ours does."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = name
        self.log = log
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        try:
            with ExitStack() as files:
                output = files.enter_context(log.open("ab")) if log else None
                self._child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    cwd=cwd,
                    process_group=self._guard.pid,
                )
        except BaseException:
            self._guard.communicate()
            raise

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def wait(self, timeout: float | None = None) -> int:
        return self._child.wait(timeout)

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Return once `ready()` is true. Raise, quoting the log, if the program exits or time runs out."""
        if not poll(lambda: not self.running or ready(), timeout):
            raise self.failure(f"was not ready after {timeout:g} s")
        if not self.running:
            raise self.failure(f"exited with code {self._child.returncode}")

    def stop(self, grace: float = 30) -> int:
        """Send SIGTERM, and kill whatever is left after `grace` seconds."""
        try:
            self._child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(grace)
        finally:
            self.kill()
        return self._child.returncode

    def kill(self) -> None:
        self._child.kill()
        if self._guard.returncode is None:
            self._guard.communicate()
        self._child.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def failure(self, what: str) -> SandboxError:
        if self.log is None:
            return SandboxError(f"{self.name} {what}")
        tail = self.log.read_text(errors="replace").splitlines()[-20:]
        return SandboxError("\n".join([f"{self.name} {what}. The end of {self.log}:", *tail]))
