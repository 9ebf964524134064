"""A new policy among many does not wait for a listing of them all, and is held to the same rules."""

from tests.support.policies import SIDECAR, policy

LEAN = {"consumer": SIDECAR, "queue": {"type": "classic"}}


def test_a_new_policy_among_many_takes_a_narrow_look_that_misses_no_conflict(bare_team, proxies):
    team, (_, management, fields) = bare_team, proxies
    team.kubectl.apply(*team.broker(**fields), *(policy(f"p{number}", **LEAN) for number in range(10)))
    team.kubectl("wait", "--for=condition=Ready", "pp", "--all", "--timeout=150s")
    team.vhost.put("policies", "broad", pattern="^new", definition={"message-ttl": 1})
    team.vhost.declare("taken", "classic")

    team.apply("new", consumer=SIDECAR, queue={"bindings": [{"exchange": "shop", "routingKey": "#"}]})
    requests = [(method, path.partition("?")[0]) for method, path in management.requests()]
    path = f"/api/queues/{team.vhost.name}/new"
    between = requests[requests.index(("GET", path)) : requests.index(("PUT", path))]
    assert ("GET", f"/api/queues/{team.vhost.name}") not in between
    assert any(name.startswith("new.poison.guard.") for name in team.vhost.names("policies"))
    assert team.vhost.bindings("new") == {("shop", "#")}
    with team.vhost.channel(*team.login("new")) as channel:
        channel.basic_publish("new.poison", "new.poison.dead", b"", mandatory=True)
    team.wait("new", deadLetters=1)

    team.apply("taken", "QueueConflict")
    team.apply("thief", "QueueClaimed", deadLetter={"queue": "p0.dlq"})
    assert team.events("DriftRepaired") == []
