"""200 policies with a consumer, from `kubectl apply` until all are Ready.

Each policy is 7 quorum queues, 8 bindings, an exchange, a claim, and a user with permissions and a Secret.
One contender is a script that sends the broker the same requests, 32 policies at a time, with no Kubernetes.
The other is RabbitMQ's messaging-topology-operator, given the same objects but the claim as 18 resources of
its own for each policy, with 32 concurrent reconciles of each kind. It runs if POISONPOLICY_BENCH_TOPOLOGY
names its program and POISONPOLICY_BENCH_TOPOLOGY_CRDS the folder of its CRDs.

Every run has a new sandbox. The clock starts with kubectl, and stops when a watch has shown the last
resource Ready. A run counts only if the broker then lists exactly the queues, bindings and permissions due.
"""

import asyncio
import time
from contextlib import ExitStack

from benchmarks.support import topology_operator
from benchmarks.support.figures import print_results, print_table, ratio
from benchmarks.support.fleet import Watch, check_declared, manifests, open_fleet, steps_of
from benchmarks.support.forwarding import cpu_meter
from tests.support.topology import admin_of

POLICIES, AT_ONCE = 200, 32
OURS, SECONDS = "poisonpolicy", "Seconds"


def metered(fleet, pid, work):
    """`work` returns its seconds, and `pid` is the contender's process."""
    sandbox = fleet.sandbox
    spenders = {
        "Its own CPU seconds": [pid],
        "The broker's": [sandbox.rabbitmq.pid],
        "Kubernetes'": [it.pid for it in sandbox.control_plane.processes.values()],
    }
    with ExitStack() as meters:
        spent = {title: meters.enter_context(cpu_meter(*pids)) for title, pids in spenders.items()}
        seconds = work()
    return {SECONDS: seconds} | {title: sum(each) for title, each in spent.items()}


def with_policies(fleet, policies):
    result = metered(fleet, fleet.sandbox.operator.pid, lambda: fleet.seconds_to_ready(policies))
    fleet.check()
    return result


def directly(fleet, policies):
    pending = iter([steps_of(it) for it in policies])

    async def declare():
        async with admin_of(fleet.sandbox.rabbitmq) as admin:

            async def work():
                for steps in pending:
                    await admin.apply(steps)

            began = time.monotonic()
            await asyncio.gather(*(work() for _ in range(AT_ONCE)))
            return time.monotonic() - began

    fleet.sandbox.operator.stop()
    # 0 stands for this process.
    result = metered(fleet, 0, lambda: asyncio.run(declare()))
    check_declared(fleet.vhost, policies)
    return result


def with_topology_operator(fleet, policies):
    resources = topology_operator.resources(policies)
    fleet.sandbox.operator.stop()
    with ExitStack() as running:
        process = topology_operator.start(fleet, running, AT_ONCE)
        watches = {
            plural: running.enter_context(Watch(fleet.kubectl, topology_operator.API_VERSION, plural))
            for plural in resources
        }

        def seconds_to_ready():
            began = time.monotonic()
            for listed in resources.values():
                fleet.apply(listed)
            ends = [
                watch.wait(watch.ready_at, (it["metadata"]["name"] for it in resources[plural]))
                for plural, watch in watches.items()
            ]
            return max(ends) - began

        result = metered(fleet, process.pid, seconds_to_ready)
    check_declared(fleet.vhost, policies)
    return result


def run(bench):
    policies = manifests(range(bench.scaled(POLICIES)))
    contenders = {OURS: with_policies, "Declared directly": directly}
    if topology_operator.is_given():
        contenders["Topology operator"] = with_topology_operator
    else:
        variables = f"{topology_operator.PROGRAM_VARIABLE} and {topology_operator.CRDS_VARIABLE}"
        print(f"\nThe topology operator is left out. To measure it, set {variables}.")

    def measure(contender, _):
        with open_fleet(bench) as fleet:
            return contender(fleet, policies)

    results = bench.in_turn(contenders, measure)
    print_results(f"{len(policies)} policies", results)
    rows = [[name, ratio(results[OURS], runs, SECONDS)] for name, runs in results.items() if name != OURS]
    print_table(["Against", "Our time, as a multiple of its"], rows)
