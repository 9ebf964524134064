"""Claims, kept on the cluster in one compacted topic. Topics have no labels, and committed offsets expire.

A record's key is `<role>/<namespace>/<policy>/<name>` and its value is JSON. Both are stored formats.
"""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.api.topic import MIN_IN_SYNC
from poisonpolicy.brokers.kafka.admin import Admin, OvertakenError
from poisonpolicy.brokers.kafka.admin_client import TIMEOUT, Client, operator_settings, refused
from poisonpolicy.brokers.kafka.admin_offsets import Offsets
from poisonpolicy.topology.kafka.claims import Claim, Claims, Role
from poisonpolicy.topology.kafka.objects import Configure, Create, Step
from poisonpolicy.topology.kafka.planner import least_in_sync

TOPIC = "__poisonpolicy_claims"

_COMPACTED = {"cleanup.policy": "compact"}
_PATIENCE_SECONDS = 2 * TIMEOUT
_GLANCE_SECONDS = 0.02


class ClaimLog:
    """It reads each record once, so a look costs the same however many policies there are."""

    def __init__(self, client: Client) -> None:
        self.claims = Claims()
        # Held from finding a claim missing until it is settled, since a second record would lose its rank.
        self.claiming = asyncio.Lock()
        self._client = client
        self._topic_id: str | None = None
        self._position = 0
        # Those that were on record when the topic was lost, earliest first.
        self._lost: list[Claim] = []
        # Several policies can be torn down at once, and new ones are welcomed during a pass.
        self._turn = asyncio.Lock()
        self._consumer: Consumer | None = None
        self._producer: Producer | None = None

    async def catch_up(self, is_live: Callable[[Claim], bool]) -> None:
        """If the topic was lost, put back the claims that are live, whichever MessageBroker made them."""
        async with self.claiming, self._turn:
            topic_id, span = await self._ensure_topic()
            if topic_id != self._topic_id or span.stop < self._position:
                self._lost += self.claims.earliest_first()
                self.claims, self._topic_id, self._position = Claims(), topic_id, 0
                await self.close()
            self._position = max(self._position, span.start)
            await self._read_to(span.stop)
            wanted = (it for it in self._lost if is_live(it) and not self.claims.get(it))
            await self._record([replace(it, since=None) for it in dict.fromkeys(wanted)], ())
            self._lost = []

    async def record(self, claims: Sequence[Claim], released: Sequence[Claim] = ()) -> None:
        """Write, and read back as far as that, so that every earlier claim is known."""
        async with self._turn:
            await self._record(claims, released)

    async def _record(self, claims: Sequence[Claim], released: Sequence[Claim]) -> None:
        if not (claims or released):
            return
        if self._producer is None:
            settings = {"enable.idempotence": True, "message.timeout.ms": 1000 * _PATIENCE_SECONDS}
            self._producer = await asyncio.to_thread(
                Producer, operator_settings(self._client.endpoint) | settings
            )
        values = [(it, _encoded(it)) for it in claims]
        results: list[KafkaError | int] = []
        try:
            for claim, value in (*values, *((it, None) for it in released)):
                self._producer.produce(
                    TOPIC,
                    value,
                    f"{claim.role}/{claim.namespace}/{claim.policy}/{claim.name}",
                    partition=0,
                    on_delivery=lambda error, message: results.append(error or message.offset() or 0),
                )
            while self._producer.flush(0):
                await asyncio.sleep(_GLANCE_SECONDS)
        except KafkaException as error:
            results.append(error.args[0])
        if failure := next((it for it in results if isinstance(it, KafkaError)), None):
            # A producer remembers a refusal.
            await self.close()
            raise refused(failure, f"write to topic {TOPIC}", "Write")
        await self._read_to(max(it for it in results if isinstance(it, int)) + 1)

    async def close(self) -> None:
        consumer, producer = self._consumer, self._producer
        self._consumer = self._producer = None
        if consumer is not None:
            await asyncio.to_thread(consumer.close)
        if producer is not None:
            producer.purge()
            await asyncio.to_thread(producer.close)

    async def _ensure_topic(self) -> tuple[str, range]:
        admin, deadline = Admin(self._client), time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            found, failures = await admin.topics([TOPIC])
            step: Step | None = None
            if topic := found.get(TOPIC):
                if topic.config and not _COMPACTED.items() <= topic.config.items():
                    step = Configure(TOPIC, _COMPACTED)
                elif spans := (await Offsets(self._client).spans([TOPIC])).get(TOPIC):
                    return topic.id, spans[0]
            elif not failures:
                replicas = await admin.safe_replicas()
                step = Create(TOPIC, 1, replicas, _COMPACTED | {MIN_IN_SYNC: str(least_in_sync(replicas))})
            failure = (await admin.apply([step]) if step else failures).get(TOPIC)
            if failure and not isinstance(failure, OvertakenError):
                raise failure
            await asyncio.sleep(5 * _GLANCE_SECONDS)
        raise _unavailable()

    async def _read_to(self, end: int) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._position < end:
            messages = (await self._reader()).consume(500, 0)
            for message in messages:
                error = message.error()
                if error is None:
                    self._take(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    # Compaction may have removed the last records.
                    self._position = max(self._position, message.offset() or 0)
                elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                    await self.close()
                    raise refused(error, f"read topic {TOPIC}", "Read")
            if time.monotonic() > deadline:
                await self.close()
                raise _unavailable()
            await asyncio.sleep(0 if messages else _GLANCE_SECONDS)

    async def _reader(self) -> Consumer:
        if self._consumer is None:
            # The client insists on a group, which is never joined.
            settings = {
                "group.id": TOPIC,
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "earliest",
                "fetch.wait.max.ms": 1000 * TIMEOUT,
            }
            self._consumer = await asyncio.to_thread(
                Consumer, operator_settings(self._client.endpoint) | settings
            )
            self._consumer.assign([TopicPartition(TOPIC, 0, self._position)])
        return self._consumer

    def _take(self, message: Message) -> None:
        offset, value = message.offset() or 0, message.value()
        self._position = offset + 1
        # A record that is not ours, or is of a later release's role, claims nothing here.
        with suppress(ValueError, TypeError, AttributeError):
            role, namespace, policy, name = (message.key() or b"").decode().split("/", 3)
            claim = Claim(Role(role), namespace, policy, name)
            if not value:
                self.claims.remove(claim)
                return
            stored = json.loads(value)
            since = offset if stored.get("since") is None else int(stored["since"])
            created, topic = stored.get("created"), stored.get("deadLetterTopic")
            self.claims.add(
                replace(claim, since=since, created=created, dead_letter_topic=topic and str(topic))
            )


def _encoded(claim: Claim) -> str:
    return json.dumps(
        {"since": claim.since, "created": claim.created, "deadLetterTopic": claim.dead_letter_topic}
    )


def _unavailable() -> NotReadyError:
    return NotReadyError(
        Reason.BROKER_UNREACHABLE, f"Cannot read topic {TOPIC}. Check that its partition has a leader."
    )
