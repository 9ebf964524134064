"""What the rigs of all brokers share: the replicas, and the terms in which a test speaks to any of them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tests.support.replica import Replica
from tests.support.waiting import eventually


@dataclass(frozen=True)
class DeadLetter:
    body: bytes
    # As text, whatever type the broker gives them.
    headers: dict[str, str]

    @classmethod
    def of(cls, body, headers):
        return cls(
            body, {name: it.decode("latin-1") if isinstance(it, bytes) else str(it) for name, it in headers}
        )


class BaseRig(ABC):
    """A `with` block ends by killing the replicas, and a sidecar that broke down fails the test."""

    # For the next policy, on a broker that has such things.
    partitions = 1
    largest_message = None
    # Short enough to wait out after a kill, and long enough for the heartbeats of a loaded machine.
    session_timeout = "3s"

    # Where the brokers differ.
    acks_each_success = True
    extra_pod_kills = 0

    def __init__(self, folder):
        self.folder = folder
        self.secrets = {}
        self.replicas = []

    @abstractmethod
    def policy(self, name="orders", maxRetries=3, **consumer):
        """Apply it, or edit it. Returns the keys of its Secret."""

    @abstractmethod
    def send(self, bodies, policy="orders", headers=None):
        """In order, and each confirmed."""

    @abstractmethod
    def dead_letters(self, count, policy="orders"):
        """Wait until there are `count`, and take all that there are."""

    @abstractmethod
    def dead_count(self, policy="orders"):
        """How many have not been taken."""

    @abstractmethod
    def backlog(self, policy="orders"):
        """Roughly how many messages no sidecar has got to."""

    @abstractmethod
    def has_let_go(self, policy="orders"):
        """Whether what a replica had fetched is there for another to take."""

    @abstractmethod
    def has_recorded_attempts(self, count, policy="orders"):
        """Whether the broker holds the charges of a strict policy's first message."""

    @abstractmethod
    def is_caught_up(self, policy="orders"):
        """Whether the broker has nothing more to deliver, duplicates included."""

    @abstractmethod
    def finish(self, name="orders"):
        """Stop the sidecars in good order. Returns what is left in each place, such as `<name>.dlq`."""

    def expect_many_pod_kills(self):
        """For a test that comes to no harm if a live pod is now and then taken for dead."""
        self.session_timeout = "1500ms"

    def replica(self, **options):
        """Not yet started."""
        self.replicas.append(Replica(self.folder / f"replica-{len(self.replicas)}", self.secrets, **options))
        return self.replicas[-1]

    def handled(self):
        return [body for replica in self.replicas for body in replica.handled()]

    def wait_handled(self, bodies, timeout=120):
        def all_handled():
            missing = set(bodies) - set(self.handled())
            assert not missing, f"{len(missing)} were never handled, such as {sorted(missing)[:5]}"
            return True

        eventually(all_handled, timeout=timeout, interval=0.1)

    def stop_sidecars(self):
        for replica in self.replicas:
            if replica.sidecar.process:
                eventually(lambda replica=replica: replica.events("settings-loaded"))
                replica.sidecar.stop(grace=60)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for replica in self.replicas:
            replica.kill()
        for replica in () if failure else self.replicas:
            assert not replica.sidecar.broke_down, replica.sidecar.log.read_text()[-3000:]
