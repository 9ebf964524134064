"""TLS, mTLS and SASL, for a user with no more rights than the docs ask for."""

import json

from poisonpolicy.api import settings as keys
from tests.brokers.kafka.editing import edit_broker, log_in
from tests.support.waiting import eventually


def test_a_client_certificate_is_enough_to_consume_and_to_write_dead_letters(rig, kafka):
    rig.policy()
    log_in(rig, kafka, kafka.endpoint_of("MTLS", "alice"))
    rig.send(["ok 1", "reject 2"])
    rig.replica().start()
    rig.wait_handled(["ok 1"])
    assert [it.body for it in rig.dead_letters(1)] == [b"reject 2"]


def test_a_wrong_password_is_reported_and_never_logged_and_the_right_one_needs_no_restart(rig, kafka):
    rig.policy()
    right = log_in(rig, kafka, endpoint := kafka.endpoint_of("SASLTLS", "alice"))
    rig.secrets["orders"] = right | {keys.PASSWORD_KEY: b"not-the-password"}
    rig.produce(["ok 1", "fail private-value"], key=b"private-key")
    replica = rig.replica().start()
    eventually(
        lambda: any("uthentication" in it["error"] for it in replica.events("broker-unavailable")), 120
    )

    replica.mount("orders", right)
    rig.wait_handled(["ok 1"])
    rig.dead_letters(1)
    rig.stop_sidecars()

    output = replica.sidecar.log.read_text()
    assert not [secret for secret in ("not-the-password", endpoint.password, "private-") if secret in output]
    assert all(json.loads(line)["event"] for line in output.splitlines())
    assert replica.sidecar.starts == 1


def test_a_broker_that_the_authority_did_not_sign_is_refused(rig, kafka):
    rig.policy()
    edit_broker(rig, addresses=kafka.endpoint_of("TLS").addresses, tls=True)
    rig.send(["ok 1"])
    replica = rig.replica().start()
    eventually(lambda: any("certificate" in it["error"] for it in replica.events("broker-unavailable")), 120)
    assert not replica.calls()
