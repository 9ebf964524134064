"""How soon a consumer starts, what it costs with nothing to do, and whether the sidecar's memory grows.

One message waits in a quorum queue. Start-up is the time from spawning the process until nginx has answered
that message. The contenders start in turn and then idle side by side: after a second's rest, CPU is measured
over 10 seconds that include one scrape of the sidecar's metrics.

Then, once, one sidecar handles 1,000,000 messages of 1 KiB, 32 in flight, while they are being published.
Its RSS is read after each tenth. The run counts only if nginx's log has every message.
"""

import time
from contextlib import ExitStack

from benchmarks.support.contenders import sidecar, with_peers
from benchmarks.support.figures import number, print_results, print_table
from benchmarks.support.forwarding import (
    LONGEST_RUN_SECONDS,
    RSS,
    Shape,
    cpu_meter,
    peak_rss_mib,
    rss_mib,
    running,
    staged,
    wait_for_all,
)
from tests.support.waiting import eventually

IDLE_SECONDS = 10
LONG_RUN = Shape(messages=1_000_000)


def start_and_idle(bench, contenders, shape, stage):
    """One round. Returns each contender's result by its name."""
    started, results = {}, {}
    with ExitStack() as stack:
        for name, contender in contenders.items():
            rig, nginx, forwarder = stack.enter_context(stage(bench, contender, shape))
            shape.publish(rig, [0])
            spawned_at = time.time()
            started[name] = forwarder, stack.enter_context(running(forwarder))
            results[name] = {"Seconds to the first message": wait_for_all(nginx, [0])[0] - spawned_at}
        time.sleep(1)
        with cpu_meter(*(pid for _, pid in started.values())) as spent:
            for forwarder, _ in started.values():
                forwarder.scrape()
            time.sleep(IDLE_SECONDS)
        for (name, (_, pid)), seconds in zip(started.items(), spent, strict=True):
            results[name]["Idle CPU, % of a core"] = seconds / IDLE_SECONDS * 100
            results[name][RSS] = peak_rss_mib(pid)
    return results


def print_start_and_idle(bench, contenders, shape, stage):
    rounds = [start_and_idle(bench, contenders, shape, stage) for _ in range(bench.rounds)]
    print_results("Contender", {name: [results[name] for results in rounds] for name in contenders})


def print_rss_by_tenths(title, nginx, forwarder, tenth, publish=lambda _: None):
    """`publish` gets each tenth's numbers before it is waited for, unless they are a backlog already."""
    readings = {}
    with running(forwarder) as pid:
        for end in range(tenth, 11 * tenth, tenth):
            publish(range(end - tenth, end))
            eventually(lambda end=end: nginx.done >= end, LONGEST_RUN_SECONDS)
            forwarder.scrape()
            readings[end] = rss_mib(pid)
        wait_for_all(nginx, range(10 * tenth))
    print_table([title, *map(number, readings)], [["RSS MiB", *map(number, readings.values())]])


def run(bench):
    print_start_and_idle(bench, with_peers(), Shape(), staged)
    tenth = bench.scaled(LONG_RUN.messages // 10, at_least=100)
    with staged(bench, sidecar, LONG_RUN) as (rig, nginx, forwarder):
        print_rss_by_tenths("Messages", nginx, forwarder, tenth, lambda it: LONG_RUN.publish(rig, it))
