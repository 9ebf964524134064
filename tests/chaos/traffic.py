"""Publishing a seeded mix of messages, in bursts, through whatever happens to the broker."""

import asyncio
import random
import time
from collections import deque

from tests.chaos.ledger import verb_of
from tests.chaos.policies import KILLERS

LARGEST_BURST = 400


class Traffic:
    """At least `messages` over `seconds`, and on at that rate until it is stopped."""

    def __init__(self, stage, seed, messages, seconds):
        self.streams = [
            _Stream(name, it.mix, random.Random(f"{seed} {name}"), round(it.mix.share * messages) + 1)
            for name, it in stage.policies.items()
        ]
        self.only_healthy = False
        self.stopped = False
        self._stage = stage
        self._seconds = seconds

    @property
    def quota_met(self):
        return all(stream.confirmed >= stream.quota for stream in self.streams)

    async def run(self):
        await asyncio.gather(*map(self._keep_publishing, self.streams))

    async def _keep_publishing(self, stream):
        began = time.monotonic()
        async with self._stage.publisher(stream.policy) as publish:
            while not self.stopped:
                await asyncio.sleep(random.uniform(0.1, 0.6))
                owed = int(stream.quota * (time.monotonic() - began) / self._seconds) - stream.confirmed
                if bodies := stream.deal(min(owed, LARGEST_BURST), self.only_healthy):
                    safe = await publish(bodies)
                    self._stage.ledger.confirm(safe)
                    stream.account(bodies, set(safe))


class _Stream:
    def __init__(self, policy, mix, chance, quota):
        self.policy = policy
        self.quota = quota
        self.confirmed = 0
        self._mix = mix
        self._chance = chance
        self._verbs = deque()
        self._numbered = 0
        self._line = 0

    def deal(self, count, only_healthy):
        verbs = ["ok" if only_healthy else self._next_verb() for _ in range(count)]
        # Killers slow a run down, so one that is late must not get more of them.
        return [self._body(verb) for verb in verbs if self.confirmed < self.quota or verb not in KILLERS]

    def account(self, bodies, safe):
        self.confirmed += len(safe)
        # The same verbs go again as new messages, so that every confirmed body was published just once.
        if again := [verb_of(body) for body in bodies if body not in safe]:
            self._verbs.extendleft(reversed(self._mix.introduced(again)))

    def _body(self, verb):
        self._numbered += 1
        body = f"{verb} {self.policy}-{self._numbered}"
        if not self._mix.lines:
            return body
        # An odd message stays in the line of the healthy one before it.
        if verb == "ok":
            self._line = self._chance.randrange(self._mix.lines)
        return f"{body}/{self._line}"

    def _next_verb(self):
        if not self._verbs:
            self._verbs += self._mix.deck(min(self._mix.among, self.quota), self._chance)
        return self._verbs.popleft()
