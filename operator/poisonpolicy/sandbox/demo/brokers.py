"""All that differs between the demo on RabbitMQ and the demo on Kafka."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

import pika
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from pika.adapters.thread_safe_connection import Channel

from poisonpolicy.brokers.kafka.letters import Letter
from poisonpolicy.sandbox import kafka
from poisonpolicy.sandbox.demo import shop
from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.process import poll
from poisonpolicy.sandbox.sandbox import Sandbox

PATIENCE_SECONDS = 90
_UNCONFIRMED = "The broker did not confirm the orders."

Table = tuple[Sequence[str], list[tuple[str, str]]]
Message = tuple[bytes, dict[str, str]]


class Broker(Protocol):
    name: str
    # What it keeps messages in.
    places: str

    def sandbox(self, directory: Path, report: Callable[[str], None]) -> Sandbox: ...

    def policy(self, app_port: int) -> str: ...

    def topology(self, sandbox: Sandbox) -> Table: ...

    def publish(self, sandbox: Sandbox, orders: Sequence[shop.Order]) -> None:
        """Returns once the broker has confirmed them all."""

    def read(self, sandbox: Sandbox, place: str) -> Iterator[Message]:
        """The body and our headers of each dead letter. They all stay where they are."""


class OnRabbitMQ:
    name, places = "RabbitMQ", "queues"

    def sandbox(self, directory: Path, report: Callable[[str], None]) -> Sandbox:
        return Sandbox(directory, report=report)

    def policy(self, app_port: int) -> str:
        return shop.policy_on_rabbitmq(app_port)

    def topology(self, sandbox: Sandbox) -> Table:
        queues = json.loads(sandbox.rabbitmq.ctl("list_queues", "name", "type", "--formatter=json"))
        return ("QUEUE", "TYPE"), sorted((queue["name"], queue["type"]) for queue in queues)

    def publish(self, sandbox: Sandbox, orders: Sequence[shop.Order]) -> None:
        with self._channel(sandbox) as channel:
            confirmed: set[int] = set()
            channel.confirm_delivery(lambda frame: confirmed.add(frame.method.delivery_tag))
            for order in orders:
                properties = pika.BasicProperties("application/json", message_id=order.id, delivery_mode=2)
                channel.basic_publish(
                    shop.EXCHANGE, shop.ROUTING_KEY, json.dumps(order.body), properties, True
                )
            if not poll(lambda: len(orders) in confirmed, PATIENCE_SECONDS):
                raise SandboxError(_UNCONFIRMED)

    def read(self, sandbox: Sandbox, place: str) -> Iterator[Message]:
        # Nothing is acknowledged, so they all go back to the queue when the channel closes.
        with self._channel(sandbox) as channel:
            while True:
                _, properties, body = channel.basic_get(place)
                if properties is None or body is None:
                    return
                yield body, {name: str(value) for name, value in (properties.headers or {}).items()}

    @contextmanager
    def _channel(self, sandbox: Sandbox) -> Iterator[Channel]:
        with pika.Connection(pika.URLParameters(sandbox.rabbitmq.amqp_url)) as connection:
            yield connection.channel()


class OnKafka:
    name, places = "Kafka", "topics"

    def sandbox(self, directory: Path, report: Callable[[str], None]) -> Sandbox:
        return Sandbox(directory, rabbitmq_version=None, kafka_version=kafka.DEFAULT_VERSION, report=report)

    def policy(self, app_port: int) -> str:
        return shop.policy_on_kafka(app_port)

    def topology(self, sandbox: Sandbox) -> Table:
        topics = AdminClient(self._settings(sandbox)).list_topics(timeout=PATIENCE_SECONDS).topics
        rows = [(name, str(len(topic.partitions))) for name, topic in topics.items()]
        return ("TOPIC", "PARTITIONS"), sorted(row for row in rows if not row[0].startswith("__"))

    def publish(self, sandbox: Sandbox, orders: Sequence[shop.Order]) -> None:
        producer = Producer(self._settings(sandbox) | {"enable.idempotence": True})
        errors: list[KafkaError | None] = []
        for order in orders:
            producer.produce(
                shop.POLICY,
                json.dumps(order.body),
                order.customer,
                headers={"ce_id": order.id, "content-type": "application/json"},
                on_delivery=lambda error, _: errors.append(error),
            )
        if producer.flush(PATIENCE_SECONDS) or any(errors):
            raise SandboxError(_UNCONFIRMED)

    def read(self, sandbox: Sandbox, place: str) -> Iterator[Message]:
        unnoticed = {"group.id": "demo", "enable.auto.commit": False, "enable.partition.eof": True}
        with closing(Consumer(self._settings(sandbox) | unnoticed)) as consumer:
            for number in consumer.list_topics(place, timeout=PATIENCE_SECONDS).topics[place].partitions:
                consumer.assign([TopicPartition(place, number, OFFSET_BEGINNING)])
                while (record := consumer.poll(PATIENCE_SECONDS)) is not None and not record.error():
                    letter = Letter(record, ours=True)
                    yield letter.body, {name: value.decode() for name, value in letter.marks.items()}

    def _settings(self, sandbox: Sandbox) -> dict[str, Any]:
        return sandbox.kafka.endpoint.client_settings("demo") | {"log_level": 0}
