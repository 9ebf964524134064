"""TLS, client certificates, SASL and ACLs, against a real authorizer."""

from dataclasses import replace

from poisonpolicy.brokers.kafka.admin_claims import TOPIC as CLAIMS
from poisonpolicy.sandbox.process import LOOPBACK, free_port
from tests.support.authority import Authority
from tests.support.local_app import LocalApp
from tests.support.policies import COUNTS, SIDECAR, action, message, secret
from tests.support.waiting import eventually


def test_each_listener_works_and_each_fault_is_named_without_a_credential(bare_team, kafka, sandbox):
    team, scram, mutual = bare_team, kafka.endpoint_of("SASLTLS"), kafka.endpoint_of("MTLS")
    cases = {
        "dead": (
            replace(kafka.endpoint, addresses=((LOOPBACK, free_port()),)),
            "BrokerUnreachable",
            "answer",
        ),
        "password": (
            replace(scram, password="not-the-password"),
            "AuthenticationFailed",
            "credentialsSecret",
        ),
        "authority": (replace(scram, ca=Authority().pem), "BrokerUnreachable", "caSecret"),
        "garbage": (replace(scram, ca="not PEM"), "InvalidSecret", "PEM"),
        "no-acl": (kafka.endpoint_of("SASL", "bob"), "PermissionDenied", CLAIMS),
        "tls": (kafka.endpoint_of("TLS"), "Reconciled", ""),
        "scram": (scram, "Reconciled", ""),
        "mutual": (mutual, "Reconciled", ""),
    }
    team.kubectl.apply(
        *(it for name, (endpoint, *_) in cases.items() for it in team.manifests(endpoint, name))
    )
    for name, (_, reason, part) in cases.items():
        eventually(lambda: part in message(team.wait(name, reason, kind="mb")), timeout=90)  # noqa: B023
    assert not COUNTS & team.apply("waits", "BrokerUnreachable", broker="dead")["status"].keys()

    assert "consumer.credentialsSecret" in message(team.apply("scram", "InvalidSpec", broker="scram"))
    assert "consumer.clientCertificateSecret" in message(team.apply("mutual", "InvalidSpec", broker="mutual"))
    _, own = team.login_of(kafka.endpoint_of("MTLS", "alice"))
    team.kubectl.apply(secret("alice", **own))
    team.apply("mutual", broker="mutual", consumer=SIDECAR | {"clientCertificateSecret": {"name": "alice"}})
    keys = team.secret("mutual")
    del keys["settings.json"]
    assert keys == own | {"ca.crt": mutual.ca}
    told = team.kubectl("get", "pp,mb,events", "-oyaml") + sandbox.operator.log.read_text()
    assert not any(it in told for it in (scram.password, "not-the-password", "PRIVATE KEY"))


def test_short_of_acls_no_sidecar_starts_on_a_topic_that_expires_and_no_deletion_hangs(bare_team, kafka):
    team = bare_team
    operator, source = team.own("operator"), team.own("orders")
    dead, replay = (f"{source}.{team.own('billing')}.{it}" for it in ("dlq", "replay"))
    kafka.allow(operator, "topic", CLAIMS, "create", "read", "write", "describe_configs")
    for topic in (source, dead, replay):
        team.create(topic, config={"retention.ms": "604800000"})
        kafka.allow(operator, "topic", topic, "describe", "describe_configs")
    team.connect(kafka.endpoint_of("MTLS", operator))
    team.kubectl.apply(secret("sidecar", **team.login_of(kafka.endpoint_of("MTLS", "alice"))[1]))
    consumer = SIDECAR | {"clientCertificateSecret": {"name": "sidecar"}}
    assert "AlterConfigs" in message(team.apply("billing", "PermissionDenied", consumer=consumer))
    assert not team.kubectl("get", "secret", "billing-poisonpolicy", "--ignore-not-found")

    unseen = team.apply("typo", "PermissionDenied", topic={"name": team.own("x")}, deletionPolicy="Delete")
    assert unseen["metadata"]["finalizers"]
    team.kubectl("delete", "pp", "typo", "--timeout=90s")


def act(team, **spec):
    name = spec["action"].lower()
    team.kubectl.apply(action(name, policy="billing", **spec))
    team.wait(name, "ActionSucceeded", kind="dla", timeout=120)


def test_the_documented_acls_take_a_policy_from_apply_to_a_dead_letter_and_back(bare_team, kafka, tmp_path):
    team, app = bare_team, LocalApp(bare_team.kubectl, tmp_path / "pod")
    source, group = team.own("orders"), team.own("billing")
    dead, replay = f"{source}.{group}.dlq", f"{source}.{group}.replay"
    operator, sidecar = team.own("operator"), kafka.endpoint_of("MTLS", team.own("sidecar"))
    team.create(source, 2)
    kafka.allow(operator, "topic", CLAIMS, "create", "read", "write", "describe_configs")
    team.connect(kafka.endpoint_of("MTLS", operator))
    team.kubectl.apply(secret("sidecar", **team.login_of(sidecar)[1]))
    # Under Strict, a failure that follows a dead letter is taken for an outage, and costs nothing.
    consumer = app.consumer | {"ordering": "None", "clientCertificateSecret": {"name": "sidecar"}}
    refusal = team.apply("billing", "PermissionDenied", consumer=consumer, maxRetries=1)
    assert f"describe topic {source}" in message(refusal)

    kafka.allow(operator, "topic", source, "describe", "describe_configs")
    for topic in (dead, replay):
        kafka.allow(operator, "topic", topic, "create", "describe_configs", "alter_configs", "delete")
    team.grant()
    eventually(lambda: f"describe group {group}" in message(team.read("billing")), timeout=90)
    kafka.allow(operator, "group", group, "describe")
    team.grant()
    team.rig.produce([b"good 1", b"fail", b"good 2", b"good 3"], source)
    team.wait("billing", backlog=4, deadLetters=0, timeout=90)

    for kind, name, operation in (
        ("topic", source, "read"),
        ("topic", replay, "read"),
        ("topic", dead, "write"),
        ("group", group, "read"),
    ):
        kafka.allow(team.own("sidecar"), kind, name, operation)
    with app.pod("billing"):
        team.wait("billing", "SidecarsCurrent", condition="Sidecars", deadLetters=1, consumers=1, timeout=120)
        assert [it.value() for it in team.rig.read(dead)] == [b"fail"]
        assert eventually(lambda: team.events("DeadLettersPresent")) == [
            f"Messages have been dead-lettered to topic {dead}."
        ]
        eventually(lambda: app.done() == {b"good 1", b"good 2", b"good 3"}, timeout=90)

        for topic in (dead, replay):
            kafka.allow(operator, "topic", topic, "read", "write")
        act(team, action="Replay")
        # It has failed again, and its copy is erased.
        eventually(lambda: team.rig.bounds(dead) == {0: (1, 2)}, timeout=90)
        eventually(lambda: team.rig.bounds(replay) == {0: (1, 1)}, timeout=90)
        backlog = f'poisonpolicy_policy_backlog{{namespace="{team.namespace}",policy="billing"}} 0.0'
        eventually(lambda: backlog in team.metrics(), timeout=90)

    kafka.allow(operator, "topic", source, "read")
    kafka.allow(operator, "group", group, "read")
    act(team, action="Rewind", to="2020-01-01T00:00:00Z")
    eventually(lambda: backlog.replace("} 0.0", "} 4.0") in team.metrics(), timeout=90)
