"""What the sidecar counts. Plain integers, since a locked counter would cost a tenth of a message's time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.verdict.events import History, Reason

_COUNTERS = {
    "handled": "Messages that the app reported done.",
    "retried": "Messages sent to wait for another attempt, with one attempt charged.",
    "requeued": "Messages put back with nothing charged.",
    "suspected": "Messages set aside to run alone.",
    "crashes": "Crashes charged to messages that ran alone.",
    "exchange_copies_missed": "Dead letters that the named dead-letter exchange did not take a copy of.",
}


@dataclass(slots=True)
class Tally:
    """The figures of one policy."""

    policy: str
    handled: int = 0
    retried: int = 0
    requeued: int = 0
    suspected: int = 0
    crashes: int = 0
    exchange_copies_missed: int = 0
    dead_letters: Counter[Reason] = field(default_factory=Counter)
    connected: bool = False
    paused: PauseCause | None = None

    def count_return(self, before: History, after: History, isolated: bool) -> None:
        """A message lives on after a verdict."""
        if isolated:
            self.suspected += 1
        elif after.attempts > before.attempts:
            self.retried += 1
        else:
            self.requeued += 1


class Tallies(Collector):
    def __init__(self) -> None:
        self._tallies: list[Tally] = []

    def add(self, policy: str) -> Tally:
        self._tallies.append(Tally(policy))
        return self._tallies[-1]

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"poisonpolicy_sidecar_{name}", meaning, labels=["policy"])
            for tally in self._tallies:
                counter.add_metric([tally.policy], getattr(tally, name))
            yield counter
        dead = CounterMetricFamily(
            "poisonpolicy_sidecar_dead_letters", "Messages dead-lettered.", labels=["policy", "reason"]
        )
        connected = GaugeMetricFamily(
            "poisonpolicy_sidecar_connected", "1 while connected to the broker.", labels=["policy"]
        )
        paused = GaugeMetricFamily(
            "poisonpolicy_sidecar_paused",
            "1 while intake is paused for this cause.",
            labels=["policy", "cause"],
        )
        for tally in self._tallies:
            connected.add_metric([tally.policy], tally.connected)
            for reason in Reason:
                dead.add_metric([tally.policy, reason], tally.dead_letters[reason])
            for cause in PauseCause:
                paused.add_metric([tally.policy, cause], tally.paused is cause)
        yield from (dead, connected, paused)
