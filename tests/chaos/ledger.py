"""What was published, what the apps saw and what was dead-lettered, and whether the three agree.

A body is `VERB POLICY-NUMBER`, and is the message's identity. One that must keep its place ends in `/LINE`:
a line is a strict queue, a strict partition or one key. The ledger believes only the broker's confirms, the
apps' own notes and the contents of the dead-letter queues: nothing that a sidecar counts or logs.
"""

import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

POISON = frozenset({"fail", "reject", "kill", "killpod"})


def verb_of(body):
    return body.partition(" ")[0]


def id_of(body):
    return body.partition(" ")[2]


def policy_of(body):
    return id_of(body).rpartition("-")[0]


def line_of(body):
    """None for a message that is in no order."""
    _, ordered, line = body.rpartition("/")
    return int(line) if ordered else None


def is_poison(body):
    return verb_of(body) in POISON


@dataclass(frozen=True)
class Audit:
    figures: dict[str, int]
    # For each broken promise, what broke it. All are empty in a run that passes.
    violations: dict[str, list[str]]

    @property
    def passed(self):
        return not any(self.violations.values())


class Ledger:
    def __init__(self):
        self._lock = threading.Lock()
        self._sent = set()
        # In the order of publishing. A publish with no confirm may or may not have arrived.
        self.confirmed = []
        self._aborted = set()
        self._compacted = set()
        self._handled, self._dead = Counter(), Counter()
        self._first_called_at, self._last_called_at, self._settled_at = {}, {}, {}
        self._misplaced = []
        self.calls = Counter()

    def sent(self, bodies):
        with self._lock:
            self._sent.update(bodies)

    def confirm(self, bodies):
        with self._lock:
            self.confirmed += bodies

    def abort(self, bodies):
        """Of a transaction that was not committed."""
        with self._lock:
            self._aborted.update(bodies)

    def compacted(self, bodies):
        """Written only to be overwritten, never confirmed here, and since seen to be gone from the log."""
        with self._lock:
            self._compacted.update(bodies)

    def called(self, body, at):
        with self._lock:
            self.calls[verb_of(body)] += 1
            self._first_called_at[body] = min(at, self._first_called_at.get(body, at))
            self._last_called_at[body] = max(at, self._last_called_at.get(body, at))

    def handled(self, body, at):
        with self._lock:
            self._handled[body] += 1
            self._settle(body, at)

    def dead_lettered(self, body, policy, at):
        with self._lock:
            if policy_of(body) == policy:
                self._dead[body] += 1
                self._settle(body, at)
            else:
                self._misplaced.append(body)

    def unsettled(self, bodies):
        return [body for body in bodies if body not in self._settled_at]

    def audit(self, still_queued=()):
        """`still_queued`: the bodies that the work and private queues held at the end."""
        unsettled, queued = self.unsettled(self.confirmed), set(still_queued)
        poison = [body for body in self.confirmed if is_poison(body)]
        lines = defaultdict(list)
        for body in self.confirmed:
            if line_of(body) is not None:
                lines[policy_of(body), line_of(body)].append(body)
        seen = self._first_called_at.keys() | self._dead.keys()
        neighbours = [
            pair
            for line in lines.values()
            for pair in pairwise(body for body in line if body in self._first_called_at)
        ]
        never = float("inf")
        figures = {
            "confirmed publishes": len(self.confirmed),
            "of those, poison": len(poison),
            "of those, in an order": sum(map(len, lines.values())),
            "unconfirmed publishes": len(
                self._sent.difference(self.confirmed, self._aborted, self._compacted)
            ),
            "aborted": len(self._aborted),
            "compacted away unread": len(self._compacted - seen),
            "handled": sum(body in self._handled for body in self.confirmed),
            "dead-lettered": sum(body in self._dead for body in self.confirmed),
            "duplicates handled": self._handled.total() - len(self._handled),
            "duplicates dead-lettered": self._dead.total() - len(self._dead),
            "duplicates behind a later message of their line": sum(
                self._last_called_at[earlier] > self._first_called_at[later] for earlier, later in neighbours
            ),
        }
        violations = {
            "lost": [body for body in unsettled if body not in queued],
            "stuck in a queue": [body for body in unsettled if body in queued],
            "healthy dead-lettered": [body for body in self._dead if not is_poison(body)],
            "poison not dead-lettered": [body for body in poison if body not in self._dead],
            "out of order": [
                later
                for earlier, later in neighbours
                if self._first_called_at[later] < self._settled_at.get(earlier, never)
            ],
            "aborted, yet delivered": sorted(seen & self._aborted),
            "altered or misplaced": [*self._misplaced, *sorted(seen - self._sent)],
        }
        return Audit(figures, violations)

    def _settle(self, body, at):
        self._settled_at[body] = min(at, self._settled_at.get(body, at))
