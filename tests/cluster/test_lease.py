"""Leader election, against the real API server."""

import asyncio
from contextlib import AsyncExitStack, ExitStack, suppress

import pytest
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from poisonpolicy.kube.lease import NAME, Lease, Timing
from poisonpolicy.sandbox.operator import NAMESPACE
from tests.support.pods import admits, pod
from tests.support.policies import Team, policy
from tests.support.proxy import Proxy
from tests.support.waiting import eventually, eventually_async

QUICK = Timing(duration=3, deadline=2, interval=0.2)
NEVER_EXPIRING = Timing(duration=3600, deadline=1800, interval=0.1)


class Election:
    """Candidates in one event loop, so that `history` has the true order of what they did."""

    def __init__(self, sandbox, namespace, cleanup):
        self.history = []
        self.tasks = {}
        self._sandbox = sandbox
        self._namespace = namespace
        self._cleanup = cleanup

    async def enter(self, name, timing, *, port=None, work=asyncio.Future):
        configuration = Configuration()
        await config.load_kube_config(
            str(self._sandbox.kubectl.kubeconfig), client_configuration=configuration
        )
        configuration.host = f"https://127.0.0.1:{port or self._sandbox.control_plane.port}"
        client = await self._cleanup.enter_async_context(ApiClient(configuration))

        async def lead():
            self.history.append(f"{name} starts")
            try:
                await work()
            finally:
                self.history.append(f"{name} stops")

        lease = Lease(client, self._namespace, name, timing)
        self.tasks[name] = asyncio.create_task(
            lease.lead(lead, lambda: self.history.append(f"{name} aborts"))
        )
        self._cleanup.push_async_callback(self.leave, name)

    async def leave(self, name):
        self.tasks[name].cancel()
        await asyncio.gather(self.tasks[name], return_exceptions=True)

    def leaders(self):
        """Those at work now. Raises if there ever were two."""
        working = set()
        for name, verb in map(str.split, self.history):
            working = working | {name} if verb == "starts" else working - {name}
            if len(working) > 1:
                raise RuntimeError(f"Two leaders: {self.history}")
        return working

    async def wait_for(self, leader):
        await eventually_async(lambda: self.leaders() == {leader}, timeout=60)


@pytest.fixture
async def election(sandbox, namespace):
    async with AsyncExitStack() as cleanup:
        yield Election(sandbox, namespace, cleanup)


async def renewals(kubectl, count):
    """Time passes for every candidate meanwhile, since they all look as often as the leader renews."""
    seen = set()

    async def enough():
        with suppress(IndexError):
            seen.add((await asyncio.to_thread(kubectl.get, "leases"))["items"][0]["spec"]["renewTime"])
        return len(seen) > count

    await eventually_async(enough)


def test_by_default_a_dead_leader_is_replaced_within_20_s_and_a_cut_off_one_stops_before_that():
    timing = Timing()
    assert timing.deadline < timing.abort_after < timing.duration < timing.duration + timing.interval < 20


async def test_of_candidates_that_start_together_one_leads_and_each_hands_over_on_leaving(election, kubectl):
    for name in "abc":
        await election.enter(name, NEVER_EXPIRING)
    for turn in range(3):
        [leader] = await eventually_async(election.leaders)
        await renewals(kubectl, 2)
        spec = kubectl.get("lease", NAME)["spec"]
        assert (spec["holderIdentity"], spec["leaseTransitions"]) == (leader, turn)
        await election.leave(leader)
    assert len(election.history) == 6


async def test_a_leader_whose_connection_goes_silent_stops_before_another_starts(election, sandbox):
    with Proxy(sandbox.control_plane.port) as proxy:
        await election.enter("a", QUICK, port=proxy.port)
        await election.wait_for("a")
        proxy.stall()
        await election.enter("b", QUICK)
        await election.wait_for("b")
        # What it had sent arrives late, and it is a candidate again.
        proxy.resume()
        await election.leave("b")
        await election.wait_for("a")
    assert not any("aborts" in each for each in election.history)


async def test_a_leader_whose_connections_are_refused_stops_before_another_starts(election, sandbox):
    with ExitStack() as listening:
        proxy = listening.enter_context(Proxy(sandbox.control_plane.port))
        await election.enter("a", QUICK, port=proxy.port)
        await election.wait_for("a")
    await election.enter("b", QUICK)
    await election.wait_for("b")
    assert not election.tasks["a"].done()


async def test_work_that_will_not_stop_is_aborted_before_another_leader_starts(election, sandbox):
    released = asyncio.Event()

    async def stubborn():
        try:
            await asyncio.Future()
        finally:
            await released.wait()

    with Proxy(sandbox.control_plane.port) as proxy:
        await election.enter("a", QUICK, port=proxy.port, work=stubborn)
        await election.wait_for("a")
        proxy.stall()
        await election.enter("b", QUICK)
        try:
            await election.wait_for("b")
            assert election.history[:3] == ["a starts", "a aborts", "b starts"]
        finally:
            released.set()


async def test_deleting_the_lease_does_not_let_a_standby_in(election, kubectl):
    await election.enter("a", NEVER_EXPIRING)
    await election.wait_for("a")
    await election.enter("b", NEVER_EXPIRING)
    for _ in range(3):
        await renewals(kubectl, 3)
        await asyncio.to_thread(kubectl, "delete", "lease", NAME, "--wait=false")
    await renewals(kubectl, 3)
    assert election.history == ["a starts"]


async def test_work_that_fails_ends_the_candidate_and_frees_the_lease(election):
    async def fail():
        raise ZeroDivisionError

    await election.enter("a", NEVER_EXPIRING, work=fail)
    with pytest.raises(ZeroDivisionError):
        await election.tasks["a"]
    await election.enter("b", NEVER_EXPIRING)
    await election.wait_for("b")


async def test_a_replica_that_restarts_resumes_its_own_lease_without_waiting(election, kubectl):
    spec = {"holderIdentity": "a", "leaseDurationSeconds": 3600}
    kubectl.apply(
        {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": NAME}, "spec": spec}
    )
    await election.enter("a", NEVER_EXPIRING)
    await election.wait_for("a")


def test_an_operator_that_stands_by_admits_pods_and_neither_reconciles_nor_runs_actions(
    sandbox, kubectl, message_broker, audit
):
    system, team = sandbox.kubectl.in_namespace(NAMESPACE), Team(sandbox, kubectl)
    action = {
        "apiVersion": "poisonpolicy.dev/v1alpha1",
        "kind": "DeadLetterAction",
        "metadata": {"name": "replay"},
        "spec": {"policy": kubectl.namespace, "action": "Replay"},
    }
    team.apply(kubectl.namespace)
    system.patch("lease", NAME, {"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}})
    try:
        eventually(lambda: "poisonpolicy_leader 0" in team.metrics())
        audit.mark()
        kubectl.apply(policy(kubectl.namespace, maxRetries=9), action)
        assert admits(kubectl, pod())
    finally:
        system.patch("lease", NAME, {"spec": {"holderIdentity": ""}})
    kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "deadletteraction/replay", "--timeout=90s")
    team.wait(kubectl.namespace)
    elected = min(each["requestReceivedTimestamp"] for each in audit.writes(resource="leases"))
    assert min(each["requestReceivedTimestamp"] for each in audit.writes(namespace=team.namespace)) > elected
