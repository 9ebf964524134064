"""The policies of a run: their settings, and the messages that each gets."""

from dataclasses import dataclass, replace

from tests.chaos.faults import LONGEST_OUTAGE_SECONDS

# Only its backoff keeps the head of a strict queue through an outage, so this outlasts the longest.
STRICT = {"ordering": "Strict", "backoff": ["100ms", "500ms", "2s"], "maxRetries": 4}
KILLERS = ("kill", "killpod")


@dataclass(frozen=True)
class Mix:
    """A policy's share of all messages, and how many of each verb there are in every `among`.

    The rest are `ok`. With `lines`, the messages are dealt to that many, and each line must keep its order.
    """

    share: float
    among: int
    verbs: dict[str, int]
    lines: int = 0

    def deck(self, size, chance):
        """Each verb at least once, and each after a healthy message, if the mix has any."""
        odd = [verb for verb, count in self.verbs.items() for _ in range(max(count * size // self.among, 1))]
        runs = [self.introduced([verb]) for verb in odd]
        runs += [["ok"]] * (size - sum(map(len, runs)))
        chance.shuffle(runs)
        return [verb for run in runs for verb in run]

    def introduced(self, verbs):
        """On a strict queue, a failure straight after a dead letter is by design taken for an outage."""
        return verbs if verbs[0] == "ok" or self.among == sum(self.verbs.values()) else ["ok", *verbs]


@dataclass(frozen=True)
class Policy:
    # The arguments of a rig's `policy`.
    settings: dict
    mix: Mix


def proof_against_chance(policies):
    """The same, with limits that no coincidence of faults can bring a healthy message to.

    A fault during a solo run is charged as a crash, so the killers get a policy of their own, and the others
    allow more crashes than a short run has. The last wait outlasts a run of 500s, so a run that has only
    one of those cannot fail both of a message's last two attempts.
    """
    limits = {
        "maxRetries": 3,
        "backoff": ["100ms", "100ms", f"{LONGEST_OUTAGE_SECONDS}s"],
        "maxCrashes": 1000,
    }
    tamed = {
        name: Policy(
            it.settings | limits,
            replace(it.mix, verbs={verb: n for verb, n in it.mix.verbs.items() if verb not in KILLERS}),
        )
        for name, it in policies.items()
    }
    killers = Policy({"breaker": {"failures": 0}}, Mix(0.0005, 2, dict.fromkeys(KILLERS, 1)))
    return tamed | {"killers": killers}
