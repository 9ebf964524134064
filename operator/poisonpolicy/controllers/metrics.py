"""The operator's metrics. Unlike status, they follow every reading."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from poisonpolicy.controllers.conditions import Counts
from poisonpolicy.controllers.outcome import Outcome
from poisonpolicy.kube.store import Key

DRIFT_REPAIRS = Counter(
    "poisonpolicy_drift_repairs", "Times that a ready policy's objects had to be restored."
)
PASS_SECONDS = Histogram(
    "poisonpolicy_reconcile_seconds",
    "The time of one pass over a broker's policies.",
    buckets=(0.05, 0.25, 1, 5, 15, 60),
)

_COUNTS = {
    "dead_letters": "Messages in the dead-letter queue.",
    "backlog": "Messages in the work queue.",
    "retrying": "Messages that wait for a retry.",
    "due": "Retries whose wait is over, and replayed messages.",
    "suspects": "Messages that wait to run alone.",
    "consumers": "Consumers of the work queue.",
    "sidecars": "Sidecars that are connected.",
    "stale_sidecars": "Connected sidecars of another release than the operator's.",
}


class StateMetrics(Collector):
    """A count that is unknown has no sample."""

    def __init__(
        self,
        policies: Callable[[], Iterable[tuple[Key, Outcome, Counts]]],
        brokers: Callable[[], Iterable[tuple[Key, Outcome]]],
    ) -> None:
        self._policies = policies
        self._brokers = brokers

    def collect(self) -> Iterator[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(f"poisonpolicy_policy_{name}", text, labels=("namespace", "policy"))
            for name, text in ({"ready": "Whether the topology is in place."} | _COUNTS).items()
        }
        for key, outcome, counts in self._policies():
            families["ready"].add_metric(key, outcome.problem is None)
            for name in _COUNTS:
                if (value := getattr(counts, name)) is not None:
                    families[name].add_metric(key, value)
        yield from families.values()
        brokers = GaugeMetricFamily(
            "poisonpolicy_broker_ready", "Whether the broker can be used.", labels=("namespace", "broker")
        )
        for key, outcome in self._brokers():
            brokers.add_metric(key, outcome.problem is None)
        yield brokers
