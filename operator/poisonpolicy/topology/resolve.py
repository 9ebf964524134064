"""A policy and its broker, resolved to what the sidecar reads."""

from poisonpolicy.api import settings
from poisonpolicy.api.broker import RabbitMQSpec
from poisonpolicy.api.consumer import Consumer
from poisonpolicy.api.durations import parse_duration
from poisonpolicy.api.policy import PoisonPolicy


def secret_data(
    policy: PoisonPolicy, consumer: Consumer, broker: RabbitMQSpec, username: str, password: str
) -> dict[str, bytes]:
    """The keys of the policy's Secret, apart from certificates."""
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
        broker=settings.RabbitMQ(
            addresses=broker.endpoints,
            queue=policy.queue,
            vhost=broker.vhost,
            tls=broker.tls,
            ordering=consumer.ordering,
            copy_routing_key=policy.copy_routing_key,
        ),
    )
    return {
        settings.SETTINGS_KEY: resolved.to_json().encode(),
        settings.USERNAME_KEY: username.encode(),
        settings.PASSWORD_KEY: password.encode(),
    }
