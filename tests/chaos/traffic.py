"""Publishing a seeded mix of messages, in bursts, through whatever happens to the broker."""

import asyncio
import random
import time
from collections import deque
from dataclasses import dataclass

from poisonpolicy.brokers.rabbitmq.confirms import Receipt
from poisonpolicy.brokers.rabbitmq.link import LinkError, dial
from poisonpolicy.brokers.rabbitmq.properties import join
from tests.chaos.ledger import id_of

LARGEST_BURST = 400
CONFIRM_SECONDS = 30


@dataclass(frozen=True)
class Mix:
    """A policy's share of all messages, and how many of each verb there are in every `among`."""

    share: float
    among: int
    verbs: dict[str, int]

    def deck(self, size, chance):
        """Each verb at least once, and each after a healthy message.

        On a strict queue, a failure straight after a dead letter is by design taken for an outage.
        """
        odd = [verb for verb, count in self.verbs.items() for _ in range(max(count * size // self.among, 1))]
        runs = [["ok", verb] for verb in odd] + [["ok"]] * (size - 2 * len(odd))
        chance.shuffle(runs)
        return [verb for run in runs for verb in run]


_UNORDERED = {"flaky=1": 30, "flaky=2": 10, "fail": 10, "reject": 20, "kill": 1, "killpod": 1}
MIXES = {
    "orders": Mix(0.78, 2000, _UNORDERED),
    "refunds": Mix(0.20, 2000, _UNORDERED),
    "payments": Mix(0.02, 250, {"flaky=1": 4, "fail": 1, "reject": 2, "kill": 1, "killpod": 1}),
}


class Traffic:
    """At least `messages` over `seconds`, and on at that rate until it is stopped."""

    def __init__(self, endpoint, ledger, seed, messages, seconds):
        self.streams = [
            _Stream(policy, ledger, random.Random(f"{seed} {policy}"), round(mix.share * messages) + 1)
            for policy, mix in MIXES.items()
        ]
        self.only_healthy = False
        self.stopped = False
        self._endpoint = endpoint
        self._seconds = seconds

    @property
    def quota_met(self):
        return all(stream.confirmed >= stream.quota for stream in self.streams)

    async def run(self):
        await asyncio.gather(*map(self._keep_publishing, self.streams))

    async def _keep_publishing(self, stream):
        began = time.monotonic()
        while not self.stopped:
            try:
                link = await dial(self._endpoint, "fault suite")
                await link.enable_confirms()
            except LinkError:
                await asyncio.sleep(0.5)
                continue
            while link.is_open and not self.stopped:
                await asyncio.sleep(random.uniform(0.1, 0.6))
                owed = int(stream.quota * (time.monotonic() - began) / self._seconds) - stream.confirmed
                await stream.publish(link, min(owed, LARGEST_BURST), self.only_healthy)
            await link.close()


class _Stream:
    def __init__(self, policy, ledger, chance, quota):
        self.quota = quota
        self.confirmed = 0
        self._policy = policy
        self._ledger = ledger
        self._chance = chance
        self._verbs = deque()
        self._numbered = 0

    async def publish(self, link, count, only_healthy):
        verbs = ["ok" if only_healthy else self._next_verb() for _ in range(count)]
        bodies = [f"{verb} {self._policy}-{number}" for number, verb in enumerate(verbs, self._numbered)]
        self._numbered += len(bodies)
        self._ledger.sent(bodies)
        giving_up = asyncio.get_running_loop().call_later(CONFIRM_SECONDS, link.abort, "no confirm")
        receipts = await asyncio.gather(*(self._send(link, body) for body in bodies))
        giving_up.cancel()
        safe = [body for body, receipt in zip(bodies, receipts, strict=True) if receipt is Receipt.SAFE]
        self._ledger.confirm(safe)
        self.confirmed += len(safe)
        if len(safe) < len(bodies):
            # The same verbs go again as new messages, so that every confirmed body was published just once.
            again = [verb for verb, it in zip(verbs, receipts, strict=True) if it is not Receipt.SAFE]
            self._verbs.extendleft(reversed(again if again[0] == "ok" else ["ok", *again]))

    def _next_verb(self):
        if not self._verbs:
            mix = MIXES[self._policy]
            self._verbs += mix.deck(min(mix.among, self.quota), self._chance)
        return self._verbs.popleft()

    def _send(self, link, body):
        properties = join({"delivery_mode": b"\2", "message_id": id_of(body).encode()}, [])
        return link.publish(b"shop", f"{self._policy}.created".encode(), properties, body.encode())
