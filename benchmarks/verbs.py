"""Whether the cost of any plugin verb grows faster than its input: dead letters on each broker, and policies.

Each verb is a whole process, run at three sizes. Its cost is the CPU time of the plugin and the operator, and
its answer is checked. Start-up would hide growth, so the last columns give the cost of each further item from
one size to the next: a verb grows faster than its input if the second is well above the first. They use
each size's cheapest round, since noise only adds, and each step costs several times the 40 ms by which
start-up varies.

Dead letters have 1 KiB. The replay takes one in ten, scattered, so at the larger sizes both brokers
rotate the rest. The many policies name a broker that does not exist, as no verb's work depends on their
queues.
"""

import json
import resource
import time
from itertools import pairwise

import yaml

from benchmarks.support.figures import print_table, spread
from benchmarks.support.forwarding import cpu_seconds
from benchmarks.support.on_call import REJECTED_EVERY, OnCall
from poisonpolicy.webhook.annotations import INJECT_LABEL
from tests.support.policies import SIDECAR, policy
from tests.support.waiting import eventually

DEAD_LETTERS, BODY_BYTES = (10, 25_000, 50_000), 1024
POLICIES_IN_FILE, POLICIES_IN_CLUSTER = (1, 1000, 5000), (1, 500, 1000)
# To stay within four minutes. A listing's steps are the smallest, so it gets one more.
MOST_ROUNDS, MOST_LISTING_ROUNDS = 2, 3


def cost(on_call, arguments, expected, times=1):
    """Seconds, and CPU seconds. `expected` must be in the output so many times."""

    def used():
        plugin = resource.getrusage(resource.RUSAGE_CHILDREN)
        return plugin.ru_utime + plugin.ru_stime + cpu_seconds(on_call.sandbox.operator.pid)

    began, before = time.monotonic(), used()
    output = on_call.poison(*arguments).stdout
    result = time.monotonic() - began, used() - before
    assert output.count(expected) == times, output[:2000]
    return result


def on_dead_letters(on_call, filled, size):
    rejected = len(range(0, size, REJECTED_EVERY))
    with filled(size, BODY_BYTES) as name:
        commands = {
            "why": (["why", name], f"has {size:,} dead letters, with"),
            "peek": (["peek", name], f"10 of {size:,} dead letters"),
            "replay": (["replay", name, "--reason=rejected", "--yes"], f"Replayed {rejected:,} of"),
            "drop": (["drop", name, "--all", "--yes"], f"Dropped {size - rejected:,} of"),
        }
        return {verb: cost(on_call, *it) for verb, it in commands.items()}


def manifests(numbers):
    """Half are on Kafka. Each has a workload."""
    for number in numbers:
        name = f"many-{number}"
        yield policy(name, broker={"name": "absent"}, consumer=SIDECAR, **{"topic": {}} if number % 2 else {})
        marks = {"labels": {INJECT_LABEL: "true"}, "annotations": {"poisonpolicy.dev/policies": name}}
        template = {"metadata": marks, "spec": {"containers": [{"name": "app", "image": "app"}]}}
        yield {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name},
            "spec": {"template": template},
        }


def on_listing(on_call, size):
    commands = {
        "status": (["status"], "many-", size),
        "status -o yaml": (["status", "-o", "yaml"], "\n    name: many-", size),
    }
    return {verb: cost(on_call, *it) for verb, it in commands.items()}


def on_one_policy(on_call, one):
    commands = {
        "status POLICY": (["status", one], ": ready"),
        "why": (["why", one], "has 10 dead letters"),
        "rewind --dry-run": (["rewind", one, "--to=1h", "--dry-run"], "Nothing to rewind"),
    }
    return {verb: cost(on_call, *it) for verb, it in commands.items()}


def on_file(on_call, file, size):
    commands = {
        "lint": (["lint", "-f", file], f"0 errors in {2 * size:,} resources"),
        "plan": (["plan", "-f", file], "PoisonPolicy many-", size),
        "inject": (["inject", "-f", file], "initContainers", size),
    }
    return {verb: cost(on_call, *it) for verb, it in commands.items()}


def grow_fleet(on_call, numbers):
    kubectl = on_call.team.kubectl
    policies = [it for it in manifests(numbers) if it["kind"] == "PoisonPolicy"]
    kubectl("create", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": policies}))
    unseen = "-ojsonpath={.items[?(@.status.observedGeneration==-1)].metadata.name}"
    eventually(lambda: not kubectl("get", "pp", unseen), timeout=600, interval=2)


def report(title, results):
    """`results` has, for each size, a list of rounds."""
    rows = []
    for verb in next(iter(results.values()))[0]:
        cpu = {size: min(it[verb][1] for it in rounds) for size, rounds in results.items()}
        further = [f"{(cpu[more] - cpu[few]) / (more - few) * 1e6:,.0f}" for few, more in pairwise(cpu)]
        rows.append(
            [f"`{verb}`", *(spread(it[verb][0] for it in rounds) for rounds in results.values()), *further]
        )
    steps = [f"CPU µs an item, {few:,} to {more:,}" for few, more in pairwise(results)]
    print_table([title, *(f"Seconds for {size:,}" for size in results), *steps], rows)


def scaled(bench, sizes):
    smallest, *others = sizes
    return [smallest, *(bench.scaled(it, at_least=smallest + at) for at, it in enumerate(others, 1))]


def run(bench):
    on_call, rounds = OnCall(bench, kafka=True), range(min(bench.rounds, MOST_ROUNDS))
    for title, filled in (("On RabbitMQ", on_call.policy), ("On Kafka", on_call.kafka_policy)):
        sizes = scaled(bench, DEAD_LETTERS)
        report(title, {size: [on_dead_letters(on_call, filled, size) for _ in rounds] for size in sizes})

    results, file = {}, bench.folder / "policies.yaml"
    for size in scaled(bench, POLICIES_IN_FILE):
        file.write_text(yaml.dump_all(manifests(range(size)), Dumper=yaml.CSafeDumper))
        results[size] = [on_file(on_call, file, size) for _ in rounds]
    report("Policies in a file", results)

    listings, singles = {}, {}
    with on_call.kafka_policy(10, BODY_BYTES) as one:
        for made, size in pairwise([0, *scaled(bench, POLICIES_IN_CLUSTER)]):
            grow_fleet(on_call, range(made, size))
            listings[size] = [
                on_listing(on_call, size) for _ in range(min(bench.rounds, MOST_LISTING_ROUNDS))
            ]
            singles[size] = [on_one_policy(on_call, one)]
    report("Policies in the cluster", listings)
    report("One policy among them", singles)
