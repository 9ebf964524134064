"""The operator's two replicas, behind a real Service."""

import json
import os
import signal
import ssl
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from poisonpolicy.kube import lease
from poisonpolicy.kube.client import encoded, secret_data
from poisonpolicy.sandbox.kubectl import KubectlError
from poisonpolicy.sandbox.operator import NAMESPACE
from poisonpolicy.webhook.certificates import SETTLING_TIME, Certificates
from poisonpolicy.webhook.trust import CONFIGURATION, SECRET
from tests.node.workload import restarts, statuses
from tests.support.pods import pod, sidecar_of
from tests.support.waiting import eventually, repeating


def replicas(system):
    """By name, once there are exactly two, both ready."""

    def settled():
        pods = {each["metadata"]["name"]: each for each in system.get("pods")["items"]}
        staying = [each for each in pods.values() if "deletionTimestamp" not in each["metadata"]]
        ready = [each for each in staying if statuses(each).get("operator", {}).get("ready")]
        return len(ready) == len(pods) == 2 and pods

    return eventually(settled, timeout=120, interval=0.5)


def claim(system):
    return system.get("lease", lease.NAME)["spec"]


def leaders(system, names):
    """By their own account."""
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{{}}:8080/proxy/metrics"
    metrics = {name: system("get", "--raw", path.format(name)).splitlines() for name in names}
    return {name for name, lines in metrics.items() if "poisonpolicy_leader 1.0" in lines}


@contextmanager
def admitting_pods(kubectl, record_property, during):
    """Any refusal fails the test."""
    batch, admitted = json.dumps({"apiVersion": "v1", "kind": "List", "items": [pod()] * 20}), []

    def admit():
        names = kubectl(
            "create", "--dry-run=server", "-f-", "-ojsonpath={.spec.initContainers[*].name} ", stdin=batch
        )
        assert names.split() == ["poisonpolicy"] * 20
        admitted.extend(names.split())

    with repeating(admit):
        eventually(lambda: admitted)
        yield
    record_property(f"Pods admitted during {during}, with none refused", len(admitted))


def test_no_pod_is_refused_while_the_operator_restarts(node, system, record_property):
    before = replicas(system)
    with admitting_pods(node.kubectl, record_property, "a restart"):
        system("rollout", "restart", "deployment/poisonpolicy-operator")
        system("rollout", "status", "deployment/poisonpolicy-operator", "--timeout=150s")
        after = replicas(system)
    assert not before.keys() & after.keys()
    eventually(lambda: leaders(system, after) == {claim(system)["holderIdentity"]}, interval=0.3)


def aged(identity, signer, *, by):
    """The same certificate, had it been issued earlier."""
    old = identity.certificate
    start, end = old.not_valid_before_utc - by, old.not_valid_after_utc - by
    draft = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), old.serial_number, start, end, list(old.extensions)
    )
    return replace(identity, certificate=draft.sign(signer.key, hashes.SHA256()))


def test_no_pod_is_refused_while_the_authority_and_the_certificate_rotate(node, system, record_property):
    addresses = [(each["status"]["podIP"], 9443) for each in replicas(system).values()]

    def stored():
        return Certificates.from_files(secret_data(system.get("secret", SECRET)))

    def age_the_authority(by):
        current = stored()
        older = replace(current, authority=aged(current.authority, current.authority, by=by))
        system.patch("secret", SECRET, {"data": encoded(older.to_files())})

    def trusted_authorities():
        [webhook] = system.get("mutatingwebhookconfiguration", CONFIGURATION)["webhooks"]
        return x509.load_pem_x509_certificates(b64decode(webhook["clientConfig"]["caBundle"]))

    def served():
        return {x509.load_pem_x509_certificate(ssl.get_server_certificate(at).encode()) for at in addresses}

    first = stored()
    with admitting_pods(node.kubectl, record_property, "a rotation"):
        age_the_authority(by=timedelta(days=7 * 365))
        eventually(lambda: len(trusted_authorities()) == 2, interval=0.3)
        assert served() == {first.server.certificate}
        age_the_authority(by=SETTLING_TIME)
        eventually(
            lambda: served() == {stored().server.certificate} - {first.server.certificate}, interval=0.3
        )
        assert sidecar_of(node.kubectl.create(pod(), dry_run=True))
    last = stored()
    last.server.certificate.verify_directly_issued_by(last.authority.certificate)
    assert last.authority.key_pem != first.authority.key_pem


def test_the_standby_takes_over_from_a_leader_that_dies_without_a_word(
    node, system, workload, record_property
):
    workload.apply_policy()
    pods = replicas(system)
    leader = claim(system)["holderIdentity"]
    assert leaders(system, pods) == {leader}

    # Frozen first, as on a lost node: it can neither release the Lease nor restart and resume it.
    os.kill(node.process_of(statuses(pods[leader])["operator"]), signal.SIGSTOP)
    died = datetime.now(UTC)
    system("delete", "pod", leader, "--force", "--grace-period=0")
    workload.kubectl.patch("poisonpolicy", workload.name, {"spec": {"consumer": {"backoff": ["7s"]}}})
    eventually(lambda: workload.status()["observedGeneration"] == 2, timeout=90, interval=0.3)

    taken, pods = claim(system), replicas(system)
    assert leaders(system, pods) == {taken["holderIdentity"]} - {leader}
    assert all(restarts(each) == {"operator": 0} for each in pods.values())
    failover = datetime.fromisoformat(taken["acquireTime"]) - died
    record_property("Seconds from the leader's death to the next leader", round(failover.total_seconds(), 1))


def test_a_drain_may_evict_one_replica_but_not_both(system):
    def evict(name):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction"
        system("create", "--raw", path, "--filename=-", stdin=json.dumps(eviction))

    first, second = replicas(system)
    eventually(lambda: system.get("pdb", "poisonpolicy-operator")["status"]["disruptionsAllowed"] == 1)
    # As a drain does. It also keeps the first one's replacement from becoming ready.
    system("cordon", "node")
    try:
        evict(first)
        with pytest.raises(KubectlError, match="disruption budget"):
            evict(second)
    finally:
        system("uncordon", "node")
    assert second in replicas(system)
