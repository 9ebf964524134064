"""What the faults strike, on any broker: its nodes, some policies, and three replicas of an app."""

import json
import time
from abc import ABC, abstractmethod
from datetime import datetime

from tests.chaos.ledger import Ledger
from tests.support.replica import AppNotes
from tests.support.waiting import eventually

REPLICAS = 3
WORK_SECONDS = 0.02


class Stage(ABC):
    def __init__(self, rig, nodes, policies):
        self.rig = rig
        self.nodes = nodes
        self.policies = policies
        self.replicas = rig.replicas
        self.ledger = Ledger()
        self._diary = rig.folder / "faults.jsonl"
        self._app_notes = {}
        for name, policy in policies.items():
            rig.policy(name, **policy.settings)

    @abstractmethod
    def publisher(self, policy):
        """An async context manager for an async function, which takes bodies and returns those confirmed."""

    @abstractmethod
    def wait_for_broker(self):
        """After nodes have started again."""

    @abstractmethod
    def collect_dead_letters(self):
        """Enter the new ones in the ledger."""

    @abstractmethod
    def still_queued(self):
        """The bodies that the broker has yet to deliver. The sidecars must have stopped."""

    def start_replicas(self, stack, sidecar_command, addresses=lambda: None):
        for _ in range(REPLICAS):
            replica = self.rig.replica(
                work_seconds=WORK_SECONDS, addresses=addresses(), sidecar_command=sidecar_command
            )
            stack.callback(replica.kill)
            replica.start()
        for replica in self.replicas:
            eventually(lambda it=replica: len(it.events("connected")) >= len(self.policies), timeout=120)

    def note(self, **what):
        moment = datetime.now().astimezone().isoformat(timespec="milliseconds")
        with self._diary.open("a") as diary:
            diary.write(json.dumps({"time": moment} | what) + "\n")

    def read_apps(self):
        """Enter in the ledger what the apps have written down since the last call."""
        for replica in self.replicas:
            for call in self._app_notes.setdefault(replica, AppNotes(replica.folder)).new():
                (self.ledger.handled if "handled" in call else self.ledger.called)(call["body"], call["at"])

    def sidecar_errors(self):
        return [str(replica.sidecar.log) for replica in self.replicas if replica.sidecar.broke_down]

    def enter_dead_letter(self, policy, letter):
        body, dead_at = letter.body.decode(errors="replace"), letter.headers.get("x-poison-dead-at")
        at = datetime.fromisoformat(dead_at).timestamp() if dead_at else time.time()
        self.ledger.dead_lettered(body, policy, at)
