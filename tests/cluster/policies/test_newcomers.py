"""A new or edited policy among many waits for no listing of them all, and is held to the same rules."""

import asyncio
from contextlib import asynccontextmanager

from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from poisonpolicy.controllers.actions import ActionController
from poisonpolicy.controllers.rabbitmq.backend import RabbitMQBackend
from poisonpolicy.controllers.status import StatusController
from poisonpolicy.controllers.topology import TopologyController
from poisonpolicy.kube.resources import Resources
from tests.support.policies import LEAN, SIDECAR, conditions, policy
from tests.support.waiting import eventually_async


def test_a_new_policy_among_many_takes_a_narrow_look_that_misses_no_conflict(bare_team, proxies):
    team, (_, management, fields) = bare_team, proxies
    team.kubectl.apply(*team.broker(**fields), *(policy(f"p{number}", **LEAN) for number in range(10)))
    team.kubectl("wait", "--for=condition=Ready", "pp", "--all", "--timeout=150s")
    team.vhost.put("policies", "broad", pattern="^new", definition={"message-ttl": 1})
    team.vhost.declare("taken", "classic")

    team.apply("new", consumer=SIDECAR, queue={"bindings": [{"exchange": "shop", "routingKey": "#"}]})
    requests = [(method, path.partition("?")[0]) for method, path in management.requests()]
    path = f"/api/queues/{team.vhost.name}/new"
    # Only a narrow look asks for one queue before it is made.
    assert requests.index(("GET", path)) < requests.index(("PUT", path))
    assert any(name.startswith("new.poison.guard.") for name in team.vhost.names("policies"))
    assert team.vhost.bindings("new") == {("shop", "#")}
    with team.vhost.channel(*team.login("new")) as channel:
        channel.basic_publish("new.poison", "new.poison.dead", b"", mandatory=True)
    team.wait("new", deadLetters=1)

    team.apply("taken", "QueueConflict")
    team.apply("thief", "QueueClaimed", deadLetter={"queue": "p0.dlq"})
    assert team.events("DriftRepaired") == []


class SlowBackend(RabbitMQBackend):
    """While it is `held`, a full look or a listing for counts is taken but not handed over."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.held = False
        self.waiting = set()

    async def survey(self, broker):
        return await self._late("look", await super().survey(broker))

    async def count(self, outcomes, *, afresh):
        counts = await super().count(outcomes, afresh=afresh)
        return await self._late("listing", counts) if afresh else counts

    async def _late(self, what, result):
        if self.held:
            self.waiting.add(what)
            await eventually_async(lambda: not self.held, timeout=600)
        return result


class SlowTopology(TopologyController):
    def _open(self, login):
        return SlowBackend(self._resources, login, self._installation)


@asynccontextmanager
async def controllers_for(team):
    """Yield the topology controller, and a function that applies resources and tells it of them."""
    configuration = Configuration()
    await config.load_kube_config(str(team.kubectl.kubeconfig), client_configuration=configuration)
    async with ApiClient(configuration) as client, asyncio.TaskGroup() as tasks:
        resources = Resources(client, [team.namespace])
        topology = SlowTopology(resources, (team.namespace, "rabbitmq"), "tests")
        status = StatusController(resources, topology, ActionController(resources, lambda _: topology))

        async def apply(*manifests):
            await asyncio.to_thread(team.kubectl.apply, *manifests)
            await resources.relist()
            topology.assign(list(resources.policies), {})

        await apply(*team.broker())
        running = [tasks.create_task(it.run()) for it in (topology, status)]
        yield topology, apply
        for task in running:
            task.cancel()


async def test_new_and_edited_policies_are_ready_during_a_check_which_then_undoes_neither(
    bare_team, operator
):
    def bound(name, key, **spec):
        queue = {"type": "classic", "bindings": [{"exchange": "shop", "routingKey": key}]}
        return policy(name, consumer=SIDECAR, queue=queue, **spec)

    async def wait(name, reason="Reconciled", **fields):
        await asyncio.to_thread(team.wait, name, reason, **fields)

    team, others = bare_team, [policy(f"p{number}", queue={"external": True}) for number in range(9)]
    operator.stop()
    async with controllers_for(team) as (topology, apply):
        await apply(bound("edited", "old"), *others)
        await wait("edited", deadLetters=0)
        await eventually_async(lambda: len(topology.outcomes) == 10)
        backend = topology.backend
        backend.held = True
        topology.wake()
        await eventually_async(lambda: backend.waiting == {"look", "listing"})

        for name in ("new", "edited"):
            await apply(bound(name, "new", maxRetries=7))
            await wait(name, deadLetters=0)
        secrets = team.kubectl.get("secrets")["items"]
        await apply(policy("thief", deadLetter={"queue": "new.dlq"}))
        backend.held = False

        await wait("thief", "QueueClaimed")
    assert team.vhost.bindings("edited") == team.vhost.bindings("new") == {("shop", "new")}
    assert team.kubectl.get("secrets")["items"] == secrets
    assert team.login("new")[0] in team.vhost.users()
    assert team.events("DriftRepaired") == []
    assert all(conditions(team.read(it))["Ready"]["status"] == "True" for it in ("new", "edited"))
