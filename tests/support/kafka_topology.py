"""A policy's topics on a real Kafka, and the keys of its Secret, with no Kubernetes."""

from dataclasses import fields, replace

from confluent_kafka.admin import AdminClient, NewTopic

from poisonpolicy.api import settings
from poisonpolicy.api.consumer import Consumer
from poisonpolicy.api.durations import parse_duration
from tests.support.waiting import eventually


def provision(endpoint, name, spec):
    topic, given = spec["topic"], dict(spec["consumer"])
    timeout, key = (
        parse_duration(given.pop("sessionTimeout", topic["sessionTimeout"])),
        given.pop("orderingKey", {}),
    )
    consumer = Consumer.model_validate(given)
    stem = f"{topic['name']}.{topic['group']}"
    broker = settings.Kafka(
        *(endpoint.addresses, topic["name"], topic["group"], f"{stem}.dlq", f"{stem}.replay"),
        ordering=consumer.ordering,
        key_header=key.get("header"),
        key_field=key.get("keyField"),
    )
    if "session_timeout_ms" in {it.name for it in fields(broker)}:
        broker = replace(broker, session_timeout_ms=timeout)
    admin = AdminClient(endpoint.client_settings("tests"))
    wanted = [
        NewTopic(broker.topic, topic["partitions"], config=topic.get("config", {})),
        NewTopic(broker.dead_letter_topic, 1),
        NewTopic(broker.replay_topic, 1),
    ]
    for created in admin.create_topics(wanted).values():
        created.exception()
    eventually(lambda: {it.topic for it in wanted} <= admin.list_topics().topics.keys())
    rules = settings.Rules(
        *(spec["maxRetries"], consumer.max_crashes, tuple(map(parse_duration, consumer.backoff))),
        *(consumer.breaker.failures, parse_duration(consumer.breaker.grace)),
    )
    app = settings.App(
        *(consumer.port, consumer.path, consumer.concurrency, parse_duration(consumer.timeout)),
        *(consumer.protocol, consumer.statuses.meanings),
    )
    return {settings.SETTINGS_KEY: settings.Settings("default", name, rules, app, broker).to_json().encode()}
