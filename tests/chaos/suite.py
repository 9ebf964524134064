"""One run: traffic and faults side by side, then calm until everything is settled, then the audit."""

import asyncio
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from tests.chaos import kafka_faults, kafka_stage, rabbitmq_faults, rabbitmq_stage
from tests.chaos.faults import Faults, schedule
from tests.chaos.ledger import Audit
from tests.chaos.policies import Policy
from tests.chaos.traffic import Traffic
from tests.support.replica import SIDECAR

SECONDS_PER_FAULT = 2.5
MOST_NAMED = 20


@dataclass(frozen=True)
class Plan:
    broker: str
    open_stage: Callable
    policies: dict[str, Policy]
    kinds: Faults
    messages: int
    faults: int
    seed: int = 1
    nodes: int = 3
    sidecar_command: tuple[str, ...] = tuple(SIDECAR)
    # After the last fault, how long to wait with no message getting settled.
    patience_seconds: float = 90

    @property
    def seconds(self):
        return self.faults * SECONDS_PER_FAULT

    def only(self, *names):
        return replace(self, kinds=Faults({name: self.kinds[name] for name in names}))


RABBITMQ = Plan(
    "RabbitMQ", rabbitmq_stage.open_stage, rabbitmq_stage.POLICIES, rabbitmq_faults.FAULTS, 100_000, 200
)
KAFKA = Plan("Kafka", kafka_stage.open_stage, kafka_stage.POLICIES, kafka_faults.FAULTS, 40_000, 80)


@dataclass(frozen=True)
class Outcome:
    faults: Counter
    audit: Audit

    def __str__(self):
        violations = self.audit.violations
        counts = self.audit.figures | {name: len(found) for name, found in violations.items()}
        faults = dict(sorted(self.faults.items()))
        named = [f"{name}: {', '.join(found[:MOST_NAMED])}" for name, found in violations.items() if found]
        tables = [_table("Fault", faults | {"all": self.faults.total()}), _table("Messages", counts)]
        return "\n\n".join(tables + named)


def _table(title, counts):
    width = max(map(len, counts))
    rows = [f"| {name:{width}} | {count:7,} |" for name, count in counts.items()]
    return "\n".join([f"| {title:{width}} |   Count |", f"|{'-' * (width + 2)}|--------:|", *rows])


def run(plan, folder, say=lambda _: None):
    say(f"Starting {plan.nodes} {plan.broker} nodes and the replicas in {folder}")
    with (
        plan.open_stage(folder, plan.nodes, plan.policies, plan.sidecar_command) as stage,
        ThreadPoolExecutor(8) as threads,
    ):
        traffic = Traffic(stage, plan.seed, plan.messages, plan.seconds)
        striker = _Striker(stage, plan.seed, say)
        publishing = threads.submit(asyncio.run, traffic.run())
        try:
            lanes = [
                threads.submit(striker.run_lane, *lane)
                for lane in schedule(plan.seed, plan.faults, plan.seconds, plan.kinds.values()).items()
            ]
            while sum(map(_has_ended, lanes)) < len(lanes) or not traffic.quota_met:
                assert not _has_ended(publishing)
                stage.read_apps()
                time.sleep(0.25)
            say("The faults are over. Waiting for the last messages")
            # With no success between them, the last poison messages would look like an outage.
            traffic.only_healthy = True
            _settle(stage, plan.patience_seconds)
        finally:
            striker.called_off.set()
            traffic.stopped = True
        publishing.result()
        _settle(stage, plan.patience_seconds)
        for stopping in [threads.submit(replica.terminate) for replica in stage.replicas]:
            stopping.result()
        stage.read_apps()
        stage.collect_dead_letters()
        audit = stage.ledger.audit(stage.still_queued())
        audit.violations["sidecars that broke down"] = stage.sidecar_errors()
        return Outcome(striker.struck, audit)


def _has_ended(future):
    """Raises what it raised."""
    return future.done() and future.result() is None


def _settle(stage, patience_seconds):
    """Wait for what has been confirmed so far, for as long as any of it moves."""
    waiting, moved_at = list(stage.ledger.confirmed), time.monotonic()
    while waiting and time.monotonic() - moved_at < patience_seconds:
        time.sleep(0.5)
        stage.read_apps()
        stage.collect_dead_letters()
        if len(left := stage.ledger.unsettled(waiting)) < len(waiting):
            waiting, moved_at = left, time.monotonic()


class _Striker:
    def __init__(self, stage, seed, say):
        self.struck = Counter()
        self.called_off = threading.Event()
        self._stage = stage
        self._seed = seed
        self._say = say
        self._began = time.monotonic()

    def run_lane(self, lane, faults):
        chance = random.Random(f"{self._seed} {lane}")
        for due, fault in faults:
            # A lane that runs late still leaves a gap, in which messages flow again.
            if self.called_off.wait(max(due - self._elapsed, chance.uniform(0.5, 1.5))):
                return
            self._say(
                f"{self._elapsed:4.0f} s {len(self._stage.ledger.confirmed):7,} confirmed  {fault.name}"
            )
            self._stage.note(began=fault.name)
            fault.strike(self._stage, chance)
            self._stage.note(ended=fault.name)
            self.struck[fault.name] += 1

    @property
    def _elapsed(self):
        return time.monotonic() - self._began
