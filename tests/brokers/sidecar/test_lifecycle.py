import http.client
import json
import signal
import subprocess

import pytest

from poisonpolicy.sandbox.process import is_listening
from poisonpolicy.sandbox.rabbitmq import RabbitMQ
from tests.support.proxy import Proxy
from tests.support.replica import SIDECAR, write_atomically
from tests.support.rig import numbered, open_rig
from tests.support.waiting import eventually


def test_30_rolling_restarts_under_load_cost_no_attempt_no_crash_and_no_message(rig):
    # Any charge at all would be a dead letter.
    rig.policy(maxRetries=0, maxCrashes=1, breaker={"failures": 0})
    bodies = []
    old = None

    def keep_loaded(replica):
        if rig.depth("orders") < 100:
            bodies.extend(numbered("ok", 200, start=len(bodies)))
            rig.publish(bodies[-200:])
        return replica.handled()

    for _ in range(31):
        new = rig.replica(work_seconds=0.05).start()
        eventually(lambda replica=new: keep_loaded(replica), timeout=60)
        if old:
            assert old.terminate() == 0
        old = new
    rig.replica().start()

    rig.wait_handled(bodies)
    eventually(lambda: rig.depth("orders.poison.suspects") == rig.depth("orders.poison.due") == 0)
    assert rig.finish() == {}


def test_a_drain_lets_requests_finish_takes_no_more_and_makes_no_suspects(rig):
    rig.policy(concurrency=5)
    rig.publish(numbered("slow=2", 50))
    replica = rig.replica().start()
    eventually(lambda: len(replica.calls()) >= 5)

    replica.drain()

    eventually(lambda: replica.events("drained"))
    assert len(replica.handled()) == len(replica.calls()) < 50
    assert replica.sidecar.process.running and replica.sidecar.starts == 1
    left = rig.finish()
    assert left.keys() <= {"orders", "orders.poison.due"}
    assert sum(left.values()) == 50 - len(replica.handled())
    assert not any(it.redelivered for queue, count in left.items() for it in rig.take(queue, count))


@pytest.mark.parametrize("ordering", ["None", "Strict"])
def test_a_shutdown_that_cuts_a_solo_run_is_no_crash(rig, ordering):
    rig.policy(maxCrashes=1, ordering=ordering)
    rig.publish(["ok 0"])
    old = rig.replica()
    old.mode("hang")
    old.start()
    eventually(old.calls)
    old.app.signal(signal.SIGKILL)
    eventually(lambda: len(old.calls()) == 2)

    assert old.terminate() == 0
    rig.replica().start()

    rig.wait_handled(["ok 0"])
    assert rig.finish() == {}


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


def test_an_edit_reaches_a_running_sidecar_and_damaged_settings_do_not(rig):
    rig.policy(path="/old")
    replica = rig.replica().start()
    rig.publish(["ok 0"])
    rig.wait_handled(["ok 0"])

    write_atomically(replica.folder / "orders/settings.json", b'{"format": 1')
    eventually(lambda: replica.events("settings-unreadable"))
    rig.publish(["ok 1"])
    rig.wait_handled(["ok 1"])
    replica.mount("orders", rig.policy(path="/new"))
    eventually(lambda: len(replica.events("settings-loaded")) == 2)
    rig.publish(["ok 2"])
    rig.wait_handled(["ok 2"])

    assert [call["path"] for call in replica.calls()] == ["/old", "/old", "/new"]
    assert replica.sidecar.starts == 1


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
