"""Every credential can be replaced while messages flow."""

from contextlib import contextmanager

from tests.support.policies import EVERYTHING, secret
from tests.support.waiting import eventually, repeating


def add_user(team, name, tags=""):
    login = {"username": f"{name}-{team.namespace}", "password": f"{name} p@ss:/%2F#wörd"}
    team.vhost.api("PUT", "users", login["username"], body={"password": login["password"], "tags": tags})
    team.vhost.api("PUT", "permissions", team.vhost.name, login["username"], body=EVERYTHING)
    return login


def default_user_secret(username, password):
    """With the keys that RabbitMQ's cluster operator writes."""
    others = {"host": "rabbitmq.messaging.svc", "port": "5672", "provider": "rabbitmq", "type": "rabbitmq"}
    others["default_user.conf"] = f"default_user = {username}\ndefault_pass = {password}\n"
    return secret("rabbitmq-default-user", username=username, password=password, **others)


@contextmanager
def traffic(vhost):
    """Yield the bodies published so far. Every fifth fails once, so that retries are copied too."""
    bodies = []

    def publish():
        body = b"%s %d" % (b"good" if len(bodies) % 5 else b"flaky", len(bodies))
        channel.basic_publish("", "orders", body, mandatory=True)
        bodies.append(body)

    with vhost.channel() as channel, repeating(publish, 0.03):
        yield bodies


def test_credentials_rotate_under_load_with_no_restart_no_loss_and_no_dead_letter(bare_team, app):
    team, vhost = bare_team, bare_team.vhost
    first_admin = add_user(team, "first", "administrator")
    _, broker = team.broker(credentialsSecret={"name": "rabbitmq-default-user"})
    team.kubectl.apply(default_user_secret(**first_admin), broker)
    team.apply("orders", consumer=app.consumer)
    made = team.login("orders")

    with app.pod("orders") as pod:
        with traffic(vhost) as bodies:

            def still_flowing():
                later = len(bodies) + 10
                eventually(lambda: len(bodies) > later and bodies[later] in app.done(), timeout=60)

            still_flowing()
            team.wait("orders", "SidecarsCurrent", condition="Sidecars")

            second_admin = add_user(team, "second", "administrator")
            team.kubectl.apply(default_user_secret(**second_admin))
            vhost.api("DELETE", "users", first_admin["username"])
            team.kubectl("delete", "secret", "orders-poisonpolicy")
            eventually(lambda: team.kubectl.succeeds("get", "secret", "orders-poisonpolicy"), 60, 0.3)
            assert team.login("orders")[1] != made[1]
            eventually(lambda: pod.log("poisonpolicy").read_text().count('"settings-loaded"') == 2)
            still_flowing()

            own = add_user(team, "own")
            team.kubectl.apply(secret("own", **own))
            team.apply("orders", consumer=app.consumer | {"credentialsSecret": {"name": "own"}})
            eventually(lambda: made[0] not in vhost.users())
            still_flowing()
        eventually(lambda: app.done() >= set(bodies), timeout=90)
        assert set(pod.restarts.values()) == {0}
    assert vhost.ready("orders.dlq") == 0
    written = team.sandbox.operator.log.read_text() + pod.log("poisonpolicy").read_text()
    written += team.kubectl("get", "events,pp,mb", "--output=yaml")
    assert "p@ss" not in written and made[1] not in written
