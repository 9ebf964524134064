import http.client
import json
import subprocess

import pytest

from poisonpolicy.sandbox.process import is_listening
from poisonpolicy.sandbox.rabbitmq import RabbitMQ
from tests.support.proxy import Proxy
from tests.support.replica import SIDECAR
from tests.support.rig import numbered, open_rig
from tests.support.waiting import eventually


@pytest.mark.parametrize("ordering", ["None", "Strict"])
def test_a_broker_connection_lost_during_a_solo_run_is_no_crash(rig, ordering):
    rig.policy(maxCrashes=1, ordering=ordering)
    rig.publish(["slow=1 0"])
    with Proxy(rig.rabbitmq.amqp_port) as proxy:
        replica = rig.replica(addresses=(("127.0.0.1", proxy.port),)).start()
        for calls in (1, 2, 3):
            eventually(lambda n=calls: len(replica.calls()) == n)
            proxy.cut()

        eventually(lambda: len(replica.handled()) == 4)
        assert rig.finish() == {}


def test_only_the_pod_itself_may_drain(rig):
    rig.policy()
    replica = rig.replica().start()
    eventually(lambda: is_listening(replica.port))
    stranger = http.client.HTTPConnection("127.0.0.1", replica.port, source_address=("127.0.0.6", 0))

    stranger.request("POST", "/drain")

    assert stranger.getresponse().status == 403
    rig.publish(["ok 0"])
    rig.wait_handled(["ok 0"])


def test_consumers_resume_after_a_new_secret_and_the_removal_of_the_old_user(rig):
    secret = rig.policy()
    bodies = numbered("ok", 600) + numbered("flaky=1", 3)
    rig.publish(bodies)
    replica = rig.replica(work_seconds=0.05).start()
    eventually(replica.handled)
    vhost, old, new = rig.vhost, secret["username"].decode(), f"{rig.vhost.name}-next"
    vhost.api("PUT", "users", new, body={"password": "p@ss/wörd 1", "tags": ""})
    vhost.api("PUT", "permissions", vhost.name, new, body=vhost.api("GET", "permissions", vhost.name, old))

    vhost.api("DELETE", "users", old)
    eventually(lambda: any("ACCESS_REFUSED" in it["error"] for it in replica.events("broker-unavailable")))
    replica.mount("orders", secret | {"username": new.encode(), "password": "p@ss/wörd 1".encode()})

    rig.wait_handled(bodies)
    assert replica.sidecar.starts == 1
    assert secret["password"].decode() not in replica.sidecar.log.read_text()
    assert "p@ss" not in json.dumps(replica.sidecar.log.read_text())


def test_a_deleted_queue_is_consumed_again_once_it_is_back(rig):
    rig.policy()
    replica = rig.replica().start()
    rig.publish(["ok 0"])
    rig.wait_handled(["ok 0"])

    rig.vhost.delete("queues", "orders")
    eventually(lambda: replica.events("broker-unavailable"))
    rig.policy()
    rig.publish(["ok 1"])

    rig.wait_handled(["ok 1"])


def test_it_is_healthy_with_no_settings_app_or_broker_and_says_what_is_missing(rig):
    rig.policy()
    replica = rig.replica()
    (replica.folder / "orders/password").unlink()
    replica.sidecar.start()

    (line,) = eventually(lambda: replica.events("settings-unreadable"))

    assert "orders/password" in line["error"]
    connection = http.client.HTTPConnection("127.0.0.1", replica.port)
    connection.request("GET", "/healthz")
    assert connection.getresponse().status == 200
    taken = subprocess.run(
        [*SIDECAR, "--config", "x", "--port", str(replica.port)], capture_output=True, text=True
    )
    assert taken.returncode == 1 and f"port {replica.port}" in taken.stderr


def test_a_backlog_flagged_by_a_broker_kill_does_not_run_alone_and_a_killer_in_it_is_found(
    tmp_path, rabbitmq_version
):
    with (
        RabbitMQ(tmp_path / "rabbitmq", version=rabbitmq_version) as rabbitmq,
        open_rig(rabbitmq, tmp_path, "flood") as rig,
    ):
        rig.policy(queue={"type": "classic"}, concurrency=16)
        rabbitmq.flush()
        healthy = numbered("ok", 5000)
        rig.publish(["ok sample", *healthy[:2500], "killpod 0", *healthy[2500:]])
        rabbitmq.kill()
        rabbitmq.start()

        async def sample(link):
            delivery = await link.get("orders")
            delivery.ack()
            return delivery

        assert rig.on_link(sample).redelivered
        replica = rig.replica(work_seconds=0.002).start()

        rig.wait_handled(healthy)
        assert {letter.body for letter in rig.take("orders.dlq", 1)} == {b"killpod 0"}
        assert sum(call["running"] == 1 for call in replica.calls()) < len(healthy) / 2
