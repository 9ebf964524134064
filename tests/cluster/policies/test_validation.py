"""The API server and the models give one verdict on each spec."""

import json
from pathlib import Path

import pytest
import yaml
from pydantic import ValidationError

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.sandbox.kubectl import KubectlError
from tests.support.policies import policy

MODELS = {"PoisonPolicy": PoisonPolicy, "MessageBroker": MessageBroker}
EXAMPLES = sorted((Path(__file__).parents[3] / "manifests/examples").glob("*.yaml"))


def spec(text, name="orders"):
    return policy(name, **yaml.safe_load(f"{{{text}}}"))


def consumer(text):
    return spec(f"consumer: {{port: 80, {text}}}")


def broker(access=(), **changes):
    rabbitmq = {
        "addresses": ["mq:5672"],
        "managementUrl": "http://mq:15672",
        "credentialsSecret": {"name": "a"},
    }
    return policy("mq") | {
        "kind": "MessageBroker",
        "spec": {"rabbitmq": rabbitmq | changes, "access": list(access)},
    }


# Each manifest, and the field that a refusal must name. None: it is valid.
CASES = [
    (spec(""), None),
    (spec("consumer: null, queue: null, maxRetries: null"), None),
    (spec("broker: {}"), "name"),
    (spec("broker: {name: a/b}"), "name"),
    (spec("maxRetries: 0"), None),
    (spec("maxRetries: -1"), "maxRetries"),
    (spec("maxRetries: '3'"), "maxRetries"),
    (spec("maxRetries: true"), "maxRetries"),
    (spec("maxRetry: 3"), "maxRetry"),
    (spec("deletionPolicy: delete"), "deletionPolicy"),
    (spec("", name="a" * 200), None),
    (spec("", name="a" * 201), "metadata.name"),
    (spec("", name="orders.poison"), "spec.queue.name"),
    (spec("queue: {name: orders}", name="amq.orders"), None),
    (spec(f"queue: {{name: {'é' * 100}}}"), None),
    (spec(f"queue: {{name: {'é' * 101}}}"), "name"),
    (spec("queue: {name: orders.poisoned}"), None),
    (spec("queue: {name: other.poison.due}"), "name"),
    (spec("queue: {name: amq.x}"), "name"),
    (spec("queue: {name: '..'}"), "name"),
    (spec("queue: {name: ''}"), "name"),
    (spec('queue: {name: "a\\n"}'), "name"),
    (spec("queue: {type: classic}"), "queue.type"),
    (spec("queue: {type: stream}"), "type"),
    (spec("queue: {type: classic}, consumer: {port: 80}"), None),
    (spec("queue: {type: classic}, consumer: {port: 80, ordering: Strict}"), "consumer.ordering"),
    (spec("queue: {bindings: [{exchange: a, routingKey: null}]}"), "routingKey"),
    (spec("queue: {bindings: [{exchange: a, routingKey: 7}]}"), "routingKey"),
    (spec("queue: {bindings: [{exchange: a, exchangeType: fanout}]}"), None),
    (spec("queue: {bindings: [{exchange: b.poison, routingKey: x}]}"), "exchange"),
    (
        spec("queue: {bindings: [{exchange: a, exchangeType: fanout}, {exchange: a, routingKey: x}]}"),
        "bindings",
    ),
    (spec("queue: {external: true, bindings: [{exchange: a, routingKey: x}]}"), "bindings"),
    (spec("deadLetter: {queue: orders}"), "spec.deadLetter.queue"),
    (spec("deadLetter: {exchange: b.poison}"), "exchange"),
    (spec("deadLetter: {routingKey: a}"), "exchange"),
    (spec("deadLetter: {exchange: x, routingKey: ''}"), None),
    (spec("deadLetter: {exchange: x, routingKey: orders.poison.dead}"), "routingKey"),
    (spec("consumer: {}"), "port"),
    (spec("consumer: {port: 65536}"), "port"),
    (consumer("path: '/a/b%20c?d=e&f'"), None),
    (consumer("path: a"), "path"),
    (consumer("path: '/a b'"), "path"),
    (consumer('path: "/a\\n"'), "path"),
    (consumer("path: '/100%'"), "path"),
    (consumer("concurrency: 0"), "concurrency"),
    (consumer("concurrency: 1001"), "concurrency"),
    (consumer("maxCrashes: 0"), "maxCrashes"),
    (consumer("timeout: 24m60s"), None),
    (consumer("timeout: 25m1ms"), "timeout"),
    (consumer("timeout: 25m0.4ms"), "timeout"),
    (consumer("timeout: 0s"), "timeout"),
    (consumer("timeout: 30"), "timeout"),
    (consumer("timeout: 9999999h"), "timeout"),
    (consumer("backoff: [0s, 0.5s, 1.001h]"), None),
    (consumer("backoff: [1d]"), "backoff"),
    (consumer("backoff: [169h]"), "backoff"),
    (consumer("breaker: {failures: 0}"), None),
    (consumer("breaker: {grace: soon}"), "grace"),
    (consumer("protocol: Knative"), "protocol"),
    (consumer("statuses: {done: [409, 409], reject: [404], retry: [400], busy: [502]}"), None),
    (consumer("statuses: {done: [199]}"), "done"),
    (consumer("statuses: {done: [409], busy: [409]}"), "busy"),
    (broker(), None),
    (broker(addresses=["[::1]:5671", "a.b:1"], managementUrl="https://a.b/rabbit/"), None),
    (broker(addresses=[]), "addresses"),
    (broker(addresses=["mq"]), "addresses"),
    (broker(addresses=["mq:65536"]), "addresses"),
    (broker(managementUrl="http://user:password@mq"), "managementUrl"),
    (broker(tls="yes"), "tls"),
    (broker(caSecret={"name": "ca"}), "caSecret"),
    (broker(credentialsSecret={"name": "a", "namespace": "other"}), "namespace"),
    (broker([{"namespaces": ["team-*"], "queues": ["*"]}]), None),
    (broker([{"namespaces": ["shop"]}]), "queues"),
    *((document, None) for path in EXAMPLES for document in yaml.safe_load_all(path.read_bytes())),
]


@pytest.mark.parametrize(("manifest", "field"), CASES)
def test_a_bad_spec_is_refused_naming_the_field_by_the_server_and_offline(sandbox, manifest, field):
    def offline():
        MODELS[manifest["kind"]].model_validate(
            {key: manifest[key] for key in ("metadata", "spec")}, extra="forbid"
        )

    def online():
        sandbox.kubectl("create", "--dry-run=server", "-n", "kube-public", "-f-", stdin=json.dumps(manifest))

    if field is None:
        offline()
        online()
        return
    with pytest.raises(KubectlError, match=field):
        online()
    with pytest.raises(ValidationError) as caught:
        offline()
    assert any(field in f"{it['loc']} {it['msg']}" for it in caught.value.errors())


def test_the_server_fills_in_the_defaults_of_the_models(sandbox):
    manifest = spec("consumer: {port: 80}, queue: {bindings: [{exchange: a, routingKey: b}]}")
    offline = PoisonPolicy.model_validate(manifest).spec.model_dump(
        mode="json", by_alias=True, exclude_none=True
    )
    assert sandbox.kubectl.create(manifest, dry_run=True)["spec"] == offline


def test_what_identifies_the_queues_cannot_change(kubectl):
    kubectl.apply(spec("consumer: {port: 80}"))
    for field, change in {
        "spec.broker": {"broker": {"name": "other"}},
        "spec.queue.name": {"queue": {"name": "other"}},
        "spec.deadLetter.queue": {"deadLetter": {"queue": "other"}},
        "spec.consumer.ordering": {"consumer": {"ordering": "Strict"}},
    }.items():
        with pytest.raises(KubectlError, match=field):
            kubectl.patch("pp", "orders", {"spec": change})
    spelled_out = {"queue": {"name": "orders"}, "deadLetter": {"queue": "orders.dlq"}, "consumer": None}
    kubectl.patch("pp", "orders", {"spec": spelled_out})


@pytest.mark.parametrize("kind", ["poisonpolicy", "messagebroker"])
def test_kubectl_explains_the_fields(sandbox, kind):
    explained = sandbox.kubectl("explain", f"{kind}.spec")
    assert "FIELDS" in explained
    assert "<no description>" not in explained
