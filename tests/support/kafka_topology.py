"""A policy's topics on a real Kafka, made by the real planner with no Kubernetes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from poisonpolicy.api.broker import KafkaSpec
from poisonpolicy.brokers.kafka.admin import Admin
from poisonpolicy.brokers.kafka.admin_client import Client
from poisonpolicy.topology.kafka.planner import Observed, plan, topic_names
from poisonpolicy.topology.resolve import kafka_secret_data
from tests.support.topology import policy_of
from tests.support.waiting import eventually_async


def provision(endpoint, name, spec):
    """Converge on `spec`, a PoisonPolicy's, and return the keys of its Secret. They hold no login."""
    policy = policy_of(name, spec | {"broker": {"name": "kafka"}})
    # The caller may be running an event loop of its own.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _converge(endpoint, policy)).result()
    addresses = [f"{host}:{port}" for host, port in endpoint.addresses]
    return kafka_secret_data(policy, KafkaSpec.model_validate({"addresses": addresses}))


async def _converge(endpoint, policy):
    client = Client(endpoint)
    admin = Admin(client)

    async def nothing_is_left_to_do():
        topics, failures = await admin.topics(topic_names(policy))
        assert not failures, failures
        steps = plan(policy, Observed(topics, replicas=await admin.safe_replicas()))
        assert not (failures := await admin.apply(steps)), failures
        return not steps

    try:
        await eventually_async(nothing_is_left_to_do, timeout=120)
    finally:
        await client.close()
