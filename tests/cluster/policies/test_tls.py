"""RabbitMQ's own TLS listeners, with a private authority and client certificates."""

import pytest

from poisonpolicy.sandbox.process import free_port
from poisonpolicy.sandbox.rabbitmq import RabbitMQ
from tests.support.authority import Authority
from tests.support.management import Vhost
from tests.support.policies import Team, message, secret
from tests.support.waiting import eventually


@pytest.fixture
def authority():
    return Authority()


@pytest.fixture
def secured(authority, rabbitmq_version, tmp_path):
    """A broker that demands client certificates, and the MessageBroker's fields for it."""
    amqp, management = free_port(), free_port()
    authority.write_server_files(tmp_path)
    options = [
        f"cacertfile = {tmp_path}/ca.crt",
        f"certfile = {tmp_path}/tls.crt",
        f"keyfile = {tmp_path}/tls.key",
        "verify = verify_peer",
        "fail_if_no_peer_cert = true",
    ]
    config = [
        f"listeners.ssl.default = 127.0.0.1:{amqp}",
        "management.ssl.ip = 127.0.0.1",
        f"management.ssl.port = {management}",
        *(f"{section}.{option}" for section in ("ssl_options", "management.ssl") for option in options),
    ]
    with RabbitMQ(tmp_path / "rabbitmq", version=rabbitmq_version, config=config) as server:
        yield server, {"addresses": [f"127.0.0.1:{amqp}"], "managementUrl": f"https://127.0.0.1:{management}"}


def test_operator_and_sidecar_use_mutual_tls_each_with_its_own_key(
    sandbox, kubectl, authority, secured, app, proxies
):
    server, fields = secured
    team = Team(sandbox, kubectl, Vhost(server, "shop/é #1"))
    team.vhost.api("PUT", "vhosts", team.vhost.name, body={})
    dead, *_ = proxies
    dead.refuse()
    fields |= {"tls": True, "addresses": [f"127.0.0.1:{dead.port}", *fields["addresses"]]}
    kubectl.apply(
        secret("ca", **{"ca.crt": authority.pem}),
        secret("garbage", **{"ca.crt": "not PEM"}),
        secret("operator", **authority.issue("operator")),
        secret("sidecar", **authority.issue("sidecar")),
        *team.broker(**fields),
    )
    eventually(lambda: "not trusted" in message(team.wait("rabbitmq", "BrokerUnreachable", kind="mb")))
    kubectl.apply(*team.broker(**fields, caSecret={"name": "garbage"}))
    team.wait("rabbitmq", "InvalidSecret", kind="mb")
    fields["caSecret"] = {"name": "ca"}
    kubectl.apply(*team.broker(**fields))
    team.wait("rabbitmq", "BrokerUnreachable", kind="mb")

    kubectl.apply(*team.broker(**fields, clientCertificateSecret={"name": "operator"}))
    team.apply("orders", consumer=app.consumer)
    assert "tls.key" not in team.secret("orders")
    with team.vhost.channel() as channel:
        for body in (b"good", b"fail"):
            channel.basic_publish("", "orders", body, mandatory=True)
    with app.pod("orders") as pod:
        eventually(lambda: "broker-unavailable" in pod.log("poisonpolicy").read_text())
        assert app.done() == set()
        team.apply("orders", consumer=app.consumer | {"clientCertificateSecret": {"name": "sidecar"}})
        team.wait("orders", deadLetters=1)
        eventually(lambda: app.done() == {b"good"})
    kubectl("delete", "pp,mb", "--all")
