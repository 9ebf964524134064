"""One partition, for one stretch of being ours. If it comes back, it does so as a new claim."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from poisonpolicy.brokers.kafka.checkpoint import Mark
from poisonpolicy.brokers.kafka.letters import Letter
from poisonpolicy.sidecar.kafka.window import Window
from poisonpolicy.verdict.events import History

# A topic, and the number of one of its partitions.
Place = tuple[str, int]


@dataclass(eq=False, slots=True)
class Claim:
    topic: str
    partition: int
    window: Window[Letter]

    # Nothing more may start; and then, what is still under way counts for nothing.
    closing: bool = False
    gone: bool = False
    # Records that the app has or whose report is not heard yet, and dead letters that are not safe yet.
    running: int = 0
    filing: int = 0

    # What the latest commit allows. The time is the event loop's.
    leased_to: int = 0
    leased_until: float = 0
    renew_from: int = 0
    lease_records: int = 0
    started_since_commit: int = 0
    changed: bool = True

    # Its fetched records are ignored; and the client has been told to fetch none.
    full: bool = False
    paused: bool = False
    # The last that was fetched of it is its end.
    caught_up: bool = False

    # For a record that has failed: the count of successes past which one must have been sent after it.
    singled_out_past: dict[int, int] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return self.topic, self.partition

    def mark_of(self, letter: Letter) -> Mark:
        return self.window.marks.get(letter.offset) or Mark(history=letter.history)

    def single_out(self, successes: int) -> None:
        marks = self.window.marks
        for offset in [each for each, count in self.singled_out_past.items() if successes > count]:
            del self.singled_out_past[offset]
            if offset in marks:
                marks[offset] = replace(marks[offset], singled_out=True)
                self.changed = True


class Case(NamedTuple):
    claim: Claim
    letter: Letter

    @property
    def id(self) -> bytes:
        return self.letter.id

    @property
    def history(self) -> History:
        return self.letter.history
