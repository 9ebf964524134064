"""A policy and its broker, resolved to what the sidecar reads."""

from poisonpolicy.api import settings
from poisonpolicy.api.broker import KafkaSpec, RabbitMQSpec
from poisonpolicy.api.consumer import Consumer
from poisonpolicy.api.durations import parse_duration
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.topology.desired import SINGLE_ACTIVE_CONSUMER
from poisonpolicy.topology.observed import Observed


def secret_data(
    policy: PoisonPolicy, consumer: Consumer, broker: RabbitMQSpec, login: tuple[str, str], observed: Observed
) -> dict[str, bytes]:
    """The keys of a RabbitMQ policy's Secret, apart from certificates."""
    adopted = None if policy.spec.strict else observed.queues.get(policy.queue)
    place = settings.RabbitMQ(
        addresses=broker.endpoints,
        queue=policy.queue,
        vhost=broker.vhost,
        tls=broker.tls,
        ordering=policy.spec.ordering,
        copy_routing_key=policy.copy_routing_key,
        single_active_consumer=bool(adopted and adopted.arguments.get(SINGLE_ACTIVE_CONSUMER)),
    )
    return _keys(policy, consumer, place, login)


def kafka_secret_data(
    policy: PoisonPolicy,
    broker: KafkaSpec,
    credentials: tuple[str, str] | None = None,
    rewind: settings.Rewind | None = None,
) -> dict[str, bytes]:
    """The keys of a Kafka policy's Secret, apart from certificates."""
    consumer, topic = policy.spec.consumer, policy.spec.topic
    assert consumer and topic
    key = consumer.ordering_key
    place = settings.Kafka(
        addresses=broker.endpoints,
        topic=policy.queue,
        group=policy.group,
        dead_letter_topic=policy.dead_letter_queue,
        replay_topic=policy.replay_topic,
        tls=broker.tls,
        sasl=broker.sasl_mechanism,
        ordering=policy.spec.ordering,
        key_header=key.header if key else None,
        key_field=key.key_field if key else None,
        start_from_ms=topic.start_from_ms,
        session_timeout_ms=parse_duration(topic.session_timeout),
        rewind=rewind,
    )
    return _keys(policy, consumer, place, credentials)


def _keys(
    policy: PoisonPolicy, consumer: Consumer, place: settings.B, credentials: tuple[str, str] | None
) -> dict[str, bytes]:
    resolved = settings.Settings(
        namespace=policy.metadata.namespace,
        policy=policy.metadata.name,
        rules=settings.Rules(
            max_retries=policy.spec.max_retries,
            max_crashes=consumer.max_crashes,
            backoff_ms=tuple(map(parse_duration, consumer.backoff)),
            breaker_failures=consumer.breaker.failures,
            breaker_grace_ms=parse_duration(consumer.breaker.grace),
        ),
        app=settings.App(
            port=consumer.port,
            path=consumer.path,
            concurrency=consumer.concurrency,
            timeout_ms=parse_duration(consumer.timeout),
            protocol=consumer.protocol,
            statuses=consumer.statuses.meanings,
        ),
        broker=place,
    )
    keys = {settings.SETTINGS_KEY: resolved.to_json()}
    if credentials:
        keys[settings.USERNAME_KEY], keys[settings.PASSWORD_KEY] = credentials
    return {key: text.encode() for key, text in keys.items()}
