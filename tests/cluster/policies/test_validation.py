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


def topic(text, rest="", consumer="", name="orders"):
    return spec(f"topic: {{{text}}}, consumer: {{port: 80, {consumer}}}, {rest}", name)


def kafka(access=(), **changes):
    return broker() | {"spec": {"kafka": {"addresses": ["kafka:9092"]} | changes, "access": list(access)}}


SECRET = {"name": "a"}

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
    (broker([{"namespaces": ["shop"], "queues": []}]), "queues"),
    (broker([{"namespaces": ["shop"], "queues": ["*"], "topics": ["*"]}]), "topics"),
    (broker() | {"spec": {}}, "rabbitmq and kafka"),
    (broker() | {"spec": broker()["spec"] | kafka()["spec"]}, "rabbitmq and kafka"),
    (kafka([{"namespaces": ["shop"], "topics": ["*"], "groups": ["*"]}]), None),
    (kafka([{"namespaces": ["shop"], "topics": ["*"]}]), "groups"),
    (kafka([{"namespaces": ["shop"], "topics": ["*"], "groups": ["*"], "exchanges": ["*"]}]), "exchanges"),
    (kafka(tls=True, caSecret=SECRET, saslMechanism="SCRAM-SHA-512", credentialsSecret=SECRET), None),
    (kafka(addresses=["PLAINTEXT://kafka:9092"]), "addresses"),
    (kafka(caSecret=SECRET), "caSecret"),
    (kafka(clientCertificateSecret=SECRET), "clientCertificateSecret"),
    (kafka(saslMechanism="PLAIN"), "credentialsSecret"),
    (kafka(credentialsSecret=SECRET), "saslMechanism"),
    (topic(""), None),
    (topic("", name="orders.poison"), None),
    (topic("", "queue: {}"), "queue"),
    (spec("topic: {}"), "consumer"),
    (spec("deadLetter: {topic: dead}"), "deadLetter.topic"),
    (topic("sessionTimeout: 0s"), "sessionTimeout"),
    (consumer("ordering: Key"), "consumer.ordering"),
    (topic("", "deadLetter: {queue: dead}"), "deadLetter.queue"),
    (topic("", "deadLetter: {exchange: dead}"), "deadLetter.exchange"),
    (topic("name: a_b", "deadLetter: {topic: a.b}"), "deadLetter.topic"),
    (topic("", "deadLetter: {topic: orders.orders.replay}"), "topic"),
    (topic(f"name: {'a' * 249}, group: 'my group/é'", "deadLetter: {topic: dead}"), None),
    *(
        (topic(f"name: {it}"), "name")
        for it in ("a" * 250, "a b", "é", "'.'", "__consumer_offsets", '"a\\n"')
    ),
    (topic("group: ''"), "group"),
    (topic("partitions: 0"), "partitions"),
    (topic("allowPartitionGrowth: true"), "partitions"),
    (topic("config: {retention.ms: 604800000000, cleanup.policy: compact, segment.ms: null}"), None),
    (topic("config: {Retention: 1}"), "config"),
    (topic("config: {preallocate: true}"), "config"),
    (topic("replicationFactor: 2, config: {min.insync.replicas: '2'}"), None),
    (topic("replicationFactor: 2, config: {min.insync.replicas: 3}"), "config"),
    (topic("config: {min.insync.replicas: all}"), "config"),
    *(
        (topic(f"startFrom: '{it}'"), None)
        for it in ("Latest", "2026-05-04 03:02:01+00:00", "2028-02-29T23:59:59.5-01:00")
    ),
    *(
        (topic(f"startFrom: '{it}'"), "startFrom")
        for it in ("latest", "2026-05-04", "2026-05-04T03:02:01", "2026-02-29T00:00:00Z")
    ),
    (topic("", consumer="ordering: Key, orderingKey: {keyField: account}"), None),
    (topic("", consumer="orderingKey: {header: account}"), "orderingKey"),
    (topic("", consumer="ordering: Key, orderingKey: {}"), "orderingKey"),
    (topic("", consumer="ordering: Key, orderingKey: {header: a, keyField: b}"), "orderingKey"),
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


def test_what_identifies_the_topics_cannot_change(kubectl):
    kubectl.apply(topic("group: billing"))
    for field, change in {
        "spec.topic: ": {"topic": None},
        "spec.topic.name": {"topic": {"name": "other"}},
        "spec.topic.group": {"topic": {"group": None}},
        "spec.deadLetter.topic": {"deadLetter": {"topic": "other"}},
    }.items():
        with pytest.raises(KubectlError, match=field):
            kubectl.patch("pp", "orders", {"spec": change})
    spelled_out = {"topic": {"name": "orders"}, "deadLetter": {"topic": "orders.billing.dlq"}}
    kubectl.patch("pp", "orders", {"spec": spelled_out | {"consumer": {"ordering": "Key"}}})


def test_a_policy_stored_with_the_defaults_of_an_earlier_crd_stays_editable_and_shows_no_diff(kubectl):
    def gitops(verb, manifest):
        return kubectl(verb, "--server-side", "--field-manager=gitops", "-f-", stdin=json.dumps(manifest))

    manifest = spec("consumer: {port: 80}")
    gitops("apply", manifest)
    defaults = {"queue": {"type": "quorum", "bindings": [], "external": False}}
    kubectl.patch("pp", "orders", {"spec": defaults | {"consumer": {"ordering": "None"}}})
    assert gitops("diff", manifest) == ""
    edited = spec("consumer: {port: 81}")
    gitops("apply", edited)
    kubectl("replace", "-f-", stdin=json.dumps(edited))


@pytest.mark.parametrize("kind", ["poisonpolicy", "messagebroker"])
def test_kubectl_explains_the_fields(sandbox, kind):
    explained = sandbox.kubectl("explain", f"{kind}.spec")
    assert "FIELDS" in explained
    assert "<no description>" not in explained
