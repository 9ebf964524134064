"""A filtered replay over 1,000,000 dead letters, which rotates the queue while policies reconcile.

The messages have 100 bytes each, and one in ten matches. Memory is resident memory, sampled twice a second;
the table has its peak in each quarter of the queue. Throughout, a policy is edited and timed until it is
Ready again, and the operator's health endpoint, which shares the controllers' event loop, is timed too. The
run counts only if both queues end with exactly the messages that they should. It runs only once.
"""

import time
from collections import defaultdict
from itertools import count

from benchmarks.support.figures import print_table, spread
from benchmarks.support.forwarding import cpu_meter, rss_mib
from benchmarks.support.on_call import REJECTED_EVERY, OnCall
from poisonpolicy.sandbox.operator import answers

MESSAGES, BODY_BYTES = 1_000_000, 100
SAMPLE_SECONDS, SAMPLES_PER_EDIT = 0.5, 20


def timed(work, *arguments, **options):
    began = time.monotonic()
    assert work(*arguments, **options)
    return time.monotonic() - began


def run(bench):
    on_call, messages = OnCall(bench), bench.scaled(MESSAGES, at_least=1000)
    sandbox, rig = on_call.sandbox, on_call.rig
    pids = sandbox.operator.pid, sandbox.rabbitmq.pid
    matching = len(range(0, messages, REJECTED_EVERY))
    memory, reconciles, probes = defaultdict(list), [], []
    with on_call.policy(messages, BODY_BYTES) as name:
        memory["Before"].append([*map(rss_mib, pids)])
        began = time.monotonic()
        with (
            cpu_meter(pids[0]) as spent,
            on_call.poison.start("replay", name, "--reason=rejected", "--yes") as replay,
        ):
            for sample in count():
                quarter = min(4 * rig.depth(f"{name}.poison.due") // matching, 3) + 1
                memory[f"Quarter {quarter}"].append([*map(rss_mib, pids)])
                probes.append(timed(answers, sandbox.operator.health_port, "/healthz"))
                if sample % SAMPLES_PER_EDIT == 0:
                    reconciles.append(timed(on_call.team.apply, "bystander", maxRetries=sample))
                if replay.poll() is not None:
                    break
                time.sleep(SAMPLE_SECONDS)
            assert replay.returncode == 0, replay.stderr.read()
        seconds = time.monotonic() - began
        left = on_call.poison.json("replay", name, "--dry-run")["status"]["total"]
        assert (rig.depth(f"{name}.poison.due"), left) == (matching, messages - matching)

    print(
        f"\n{messages:,} messages in {seconds:.0f} s: {messages / seconds:,.0f} a second, "
        f"at {spent[0] / messages * 1e6:.0f} µs of the operator's CPU each."
    )
    peaks = [[when, *(f"{max(it):.0f}" for it in zip(*rows, strict=True))] for when, rows in memory.items()]
    print_table(["Peak MiB", "Operator", "Broker"], peaks)
    print_table(
        ["Meanwhile", "Seconds"], [["A policy's edit", spread(reconciles)], ["A probe", spread(probes)]]
    )
