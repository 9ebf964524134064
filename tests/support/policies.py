"""Policies on the sandbox: applying them, and reading their status."""

import base64
import re
import urllib.request
from functools import cached_property

from poisonpolicy.sandbox.sandbox import broker_manifests
from tests.support.management import Vhost
from tests.support.waiting import eventually

SIDECAR = {"port": 8080, "backoff": []}
LEAN = {"consumer": SIDECAR, "queue": {"type": "classic"}}
EVERYTHING = dict.fromkeys(("configure", "write", "read"), ".*")
COUNTS = {"deadLetters", "backlog", "retrying", "suspects", "consumers"}


def policy(name, **spec):
    return {
        "apiVersion": "poisonpolicy.dev/v1alpha1",
        "kind": "PoisonPolicy",
        "metadata": {"name": name},
        "spec": {"broker": {"name": "rabbitmq"}} | spec,
    }


def action(name, **spec):
    return policy(name) | {"kind": "DeadLetterAction", "spec": {"policy": "orders"} | spec}


def secret(name, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


def conditions(resource):
    return {it["type"]: it for it in resource["status"].get("conditions", [])}


def check_invariants(resource):
    """What must hold of every status that the operator writes."""
    status, found = resource["status"], conditions(resource)
    if status["observedGeneration"] == -1:
        pending = {"phase": "Pending"} if resource["kind"] == "DeadLetterAction" else {}
        assert status == {"observedGeneration": -1} | pending
        return
    assert status["observedGeneration"] <= resource["metadata"]["generation"]
    assert len(found) == len(status["conditions"])
    for condition in found.values():
        assert condition["observedGeneration"] == status["observedGeneration"]
        assert re.fullmatch("([A-Z][a-z]+)+", condition["reason"]) and condition["message"]
    abnormal = [found[kind] for kind in ("Reconciling", "Stalled") if kind in found]
    assert len(abnormal) == {"True": 0, "False": 1}[found["Ready"]["status"]]
    assert all((it["status"], it["reason"]) == ("True", found["Ready"]["reason"]) for it in abnormal)
    if resource["kind"] == "PoisonPolicy":
        dead = status.get("deadLetters")
        assert found["DeadLetters"]["status"] == ("Unknown" if dead is None else str(dead > 0))
        assert found["Consuming"]["status"] != "True" or status["consumers"] > 0


class Team:
    """A namespace, and a virtual host that only this test uses."""

    def __init__(self, sandbox, kubectl, vhost=None):
        self.sandbox = sandbox
        self.kubectl = kubectl
        self.namespace = kubectl.namespace
        if vhost:
            self.vhost = vhost

    @cached_property
    def vhost(self):
        """Made on first use, since a sandbox may have no RabbitMQ."""
        return Vhost(self.sandbox.rabbitmq, self.namespace)

    def broker(self, name="rabbitmq", access=(), **rabbitmq):
        """The Secret and the MessageBroker, not yet applied."""
        credentials, broker = broker_manifests(self.vhost.rabbitmq, name)
        broker["spec"]["rabbitmq"] |= {"vhost": self.vhost.name} | rabbitmq
        broker["spec"]["access"] = list(access)
        return credentials, broker

    def read(self, name, kind="pp"):
        resource = self.kubectl.get(kind, name)
        try:
            check_invariants(resource)
        except AssertionError as error:
            # Not an assertion, which `eventually` would take for "not yet".
            raise RuntimeError(f"Invalid status: {resource['status']}") from error
        return resource

    def wait(self, name, reason="Reconciled", *, kind="pp", condition="Ready", timeout=60, **fields):
        """Return the resource once the condition has this reason, and status has these fields."""

        def reached():
            resource = self.read(name, kind)
            assert resource["status"]["observedGeneration"] == resource["metadata"]["generation"]
            found = conditions(resource)[condition]
            assert found["reason"] == reason, found
            assert {field: resource["status"].get(field) for field in fields} == fields
            return resource

        return eventually(reached, timeout=timeout, interval=0.2)

    def apply(self, name, reason="Reconciled", **spec):
        self.kubectl.apply(policy(name, **spec))
        return self.wait(name, reason)

    def secret(self, name):
        data = self.kubectl.get("secret", f"{name}-poisonpolicy")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def login(self, name):
        data = self.secret(name)
        return data["username"], data["password"]

    def events(self, reason):
        return [
            it["message"] for it in self.kubectl.get("events", f"--field-selector=reason={reason}")["items"]
        ]

    def metrics(self):
        url = f"http://127.0.0.1:{self.sandbox.operator.health_port}/metrics"
        with urllib.request.urlopen(url, timeout=30) as response:
            return response.read().decode()


def message(resource, condition="Ready"):
    return conditions(resource)[condition]["message"]
