"""Topics as a cluster has them, and the steps that change them."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    partitions: int
    replicas: int
    # The settings in effect, defaults included. None if the operator may not read them.
    config: Mapping[str, str] | None = field(default_factory=dict)
    # Differs from that of any earlier topic of this name.
    id: str = ""


@dataclass(frozen=True, slots=True)
class Create:
    name: str
    # None leaves it to the broker.
    partitions: int | None
    replicas: int
    config: Mapping[str, str]

    def __str__(self) -> str:
        return f"create topic {self.name}"


@dataclass(frozen=True, slots=True)
class Grow:
    name: str
    partitions: int

    def __str__(self) -> str:
        return f"grow topic {self.name} to {self.partitions} partitions"


@dataclass(frozen=True, slots=True)
class Configure:
    name: str
    config: Mapping[str, str]

    def __str__(self) -> str:
        return f"set {', '.join(map('='.join, self.config.items()))} on topic {self.name}"


@dataclass(frozen=True, slots=True)
class Delete:
    name: str

    def __str__(self) -> str:
        return f"delete topic {self.name}"


Step = Create | Grow | Configure | Delete
