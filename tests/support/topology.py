"""A policy's topology on a real broker, made by the real planner with no Kubernetes."""

import hashlib
from contextlib import asynccontextmanager

from poisonpolicy.api.broker import RabbitMQSpec
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.brokers.rabbitmq.admin import Admin
from poisonpolicy.brokers.rabbitmq.login import Login
from poisonpolicy.brokers.rabbitmq.management import Management
from poisonpolicy.topology.planner import plan, retire
from poisonpolicy.topology.resolve import secret_data
from poisonpolicy.topology.users import Users


def policy_of(name, spec, namespace="default"):
    return PoisonPolicy.model_validate(
        {"metadata": {"name": name, "namespace": namespace}, "spec": {"broker": {"name": "rabbitmq"}} | spec},
        extra="forbid",
    )


def broker_spec(rabbitmq, vhost="/"):
    """A MessageBroker's `spec.rabbitmq`."""
    return {
        "addresses": [f"127.0.0.1:{rabbitmq.amqp_port}"],
        "managementUrl": f"http://127.0.0.1:{rabbitmq.management_port}",
        "vhost": vhost,
        "credentialsSecret": {"name": "rabbitmq"},
    }


@asynccontextmanager
async def admin_of(rabbitmq, vhost="/"):
    """The operator's hands on a virtual host, which is created if it is missing."""
    spec = RabbitMQSpec.model_validate(broker_spec(rabbitmq, vhost))
    login = Login(spec, rabbitmq.username, rabbitmq.password)
    management, admin = Management(login), Admin(login)
    try:
        if vhost not in [it["name"] for it in await management.call("GET", "vhosts", query="columns=name")]:
            await management.call("PUT", "vhosts", vhost, body={})
        yield admin
    finally:
        await management.close()
        await admin.close()


async def provision(rabbitmq, name, spec, vhost="/"):
    """Converge on `spec`, a PoisonPolicy's, and return the keys of its Secret: none without a consumer.

    The password stays the same from call to call. Retired wait queues are unbound, and not deleted.
    """
    policy = policy_of(name, spec)
    async with admin_of(rabbitmq, vhost) as admin:
        observed = await admin.observe()
        await admin.apply([*plan(policy, observed), *retire(policy, observed, settled=())])
        if policy.spec.consumer is None:
            return {}
        users = Users("tests", vhost)
        username = users.name("default", name)
        password = hashlib.sha256(f"{rabbitmq.password} {username}".encode()).hexdigest()
        await admin.apply(users.plan(policy, password, observed, new_password=False))
        return secret_data(policy, policy.spec.consumer, admin.login.spec, (username, password), observed)
