"""A flood of redeliveries: after a SIGKILL of the broker, a classic queue flags its whole backlog.

A classic queue is filled with 50,000 messages of 1 KiB. In the flood the broker is then killed and started
again. The sidecar drains the queue into nginx, 32 in flight, and the rate is taken from the first message
to the last, so it includes the suspects that run alone. Meanwhile fresh messages are published, five a
second each, to the same queue, where they wait behind the backlog, and to a second policy of the same pod.
A wait lasts from the publish to nginx's answer. A run counts only if nginx's log has every message.
"""

import time
from itertools import count, pairwise

from benchmarks.support.contenders import sidecar
from benchmarks.support.figures import print_results, ratio
from benchmarks.support.forwarding import RATE, Shape, running, wait_for_all
from benchmarks.support.nginx import open_nginx
from tests.support.waiting import eventually

SHAPE = Shape(messages=50_000, queue_type="classic")
FRESH_SECONDS = 0.2
LONGEST_DRAIN_SECONDS = 600


def kill_broker(rig):
    rig.rabbitmq.flush()
    rig.rabbitmq.kill()
    rig.rabbitmq.start()
    # Nobody has fetched it before, so it is the restart that has flagged it.
    assert rig.on_link(lambda link: link.get("orders")).redelivered


def publish_fresh(rig, nginx, backlog):
    """Until the backlog is gone. Returns when each was published, by policy and number."""
    published_at, numbers = {"orders": {}, "refunds": {}}, count(len(backlog))
    deadline = time.monotonic() + LONGEST_DRAIN_SECONDS
    while True:
        for policy, times in published_at.items():
            times[number := next(numbers)] = time.time()
            SHAPE.publish(rig, [number], policy)
        if nginx.done >= len(backlog) or time.monotonic() > deadline:
            return published_at
        time.sleep(FRESH_SECONDS)


def measure(bench, flooded):
    backlog = range(bench.scaled(SHAPE.messages, at_least=1000))
    with bench.rig() as rig, open_nginx(rig.folder) as nginx:
        SHAPE.apply(rig, "orders")
        SHAPE.apply(rig, "refunds")
        SHAPE.publish(rig, backlog)
        if flooded:
            kill_broker(rig)
        with running(sidecar(rig, bench.route(nginx.port), SHAPE)):
            eventually(lambda: nginx.done)
            fresh = publish_fresh(rig, nginx, backlog)
            done_at = wait_for_all(nginx, [*backlog, *fresh["orders"], *fresh["refunds"]])
            suspects = rig.replicas[0].metric("suspected_total")
    drained = sorted(done_at[number] for number in backlog)
    waits = {policy: max(done_at[it] - at for it, at in times.items()) for policy, times in fresh.items()}
    return {
        RATE: len(backlog) / (drained[-1] - drained[0]),
        "Run alone": suspects,
        "Longest standstill, s": max(later - earlier for earlier, later in pairwise(drained)),
        "Longest fresh wait, same queue, s": waits["orders"],
        "Longest fresh wait, other policy, s": waits["refunds"],
    }


def run(bench):
    results = bench.in_turn({"Normal": False, "Flood": True}, lambda flooded, _: measure(bench, flooded))
    print_results("Backlog", results)
    print(f"\nThe flood drains at {ratio(results['Flood'], results['Normal'], RATE)} of the normal rate.")
