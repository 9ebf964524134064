"""The webhook's certificates: their Secret, the caBundle and the live server."""

import asyncio
import ssl
from base64 import b64decode, b64encode
from datetime import UTC, datetime, timedelta

import pytest
from kubernetes.aio import config

from poisonpolicy.kube.client import KubernetesError
from poisonpolicy.sandbox.operator import NAMESPACE
from poisonpolicy.webhook.certificates import Certificates
from poisonpolicy.webhook.trust import CONFIGURATION, SECRET, Trust
from tests.support.pods import admits, pod
from tests.support.waiting import eventually

NAMES = ["127.0.0.1"]


@pytest.fixture
def system(sandbox):
    return sandbox.kubectl.in_namespace(NAMESPACE)


def stored(system):
    return {name: b64decode(value) for name, value in system.get("secret", SECRET)["data"].items()}


def bundle(system):
    [webhook] = system.get("mutatingwebhookconfiguration", CONFIGURATION)["webhooks"]
    return b64decode(webhook["clientConfig"].get("caBundle", ""))


def served(sandbox):
    return ssl.get_server_certificate(("127.0.0.1", sandbox.operator.webhook_port)).encode()


def test_a_deleted_secret_and_a_wiped_bundle_come_back_as_they_were(sandbox, system):
    before = stored(system)
    system("delete", "secret", SECRET)
    wipe = '[{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]'
    system("patch", "mutatingwebhookconfiguration", CONFIGURATION, "--type=json", "--patch", wipe)
    eventually(lambda: bundle(system) == before["ca.crt"] and system.succeeds("get", "secret", SECRET))
    assert stored(system) == before
    eventually(lambda: admits(sandbox.kubectl, pod()))


def test_an_unfit_certificate_is_renewed_and_swapped_in_with_no_pod_refused(sandbox, system):
    current = Certificates.from_files(stored(system))
    # Issued in 300 days' time, so as unfit to serve now as an expiring one, and renewed the same way.
    future = current.renewed(NAMES, datetime.now(UTC) + timedelta(days=300)).to_files()
    system.patch("secret", SECRET, {"data": {name: b64encode(pem).decode() for name, pem in future.items()}})
    refused = []

    def renewed():
        refused.append(not admits(sandbox.kubectl, pod()))
        return served(sandbox) not in (current.to_files()["tls.crt"], future["tls.crt"])

    eventually(renewed)
    assert served(sandbox) == stored(system)["tls.crt"]
    assert admits(sandbox.kubectl, pod())
    assert not any(refused)


async def test_replicas_that_start_together_agree_and_then_write_nothing(sandbox, system, operator, audit):
    operator.kill()
    system("delete", "secret", SECRET)
    async with await config.new_client_from_config(str(operator.kubeconfig)) as client:
        replicas = [Trust(client, NAMESPACE, NAMES) for _ in range(3)]
        now = datetime.now(UTC)
        first = await asyncio.gather(*(each.ensure(now) for each in replicas), return_exceptions=True)
        assert all("409" in str(each) for each in first if isinstance(each, KubernetesError))
        # Losers of the race try again.
        for each in replicas:
            await each.ensure(now)
        winner = stored(system)
        assert bundle(system) == winner["ca.crt"]
        audit.mark()
        agreed = [(await each.ensure(now)).to_files() for each in replicas]
    assert agreed == [winner] * 3
    assert all(each.to_files() == winner for each in first if not isinstance(each, KubernetesError))
    assert audit.writes(name=SECRET) + audit.writes(name=CONFIGURATION) == []
    operator.start()
    eventually(lambda: admits(sandbox.kubectl, pod()))
