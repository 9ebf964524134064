"""What the nodes of all brokers share."""

from abc import abstractmethod

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.process import Process, Service


class Node(Service):
    """One server process, which can be stopped or killed, and then started again on the same data."""

    _process: Process | None = None

    @abstractmethod
    def wait_until_ready(self) -> None: ...

    @abstractmethod
    def _launch(self) -> Process: ...

    @property
    def process(self) -> Process:
        if self._process is None:
            raise SandboxError(f"{type(self).__name__} is not running")
        return self._process

    @property
    def pid(self) -> int:
        """Of the virtual machine itself, Erlang's or Java's."""
        return self.process.pid

    def start(self, *, wait: bool = True) -> None:
        """Start it, unless it runs. Nodes of a stopped cluster wait for each other: pass `wait=False`."""
        if self._process is None or not self._process.running:
            self.kill()
            self._process = self._launch()
        if wait:
            self.wait_until_ready()

    def stop(self) -> None:
        if self._process:
            self._process.stop(grace=60)
        self.kill()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process = None
