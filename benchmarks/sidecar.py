"""The sidecar against a hand-written consumer: 1 KiB messages with 4 headers, 32 in flight, a quorum queue.

Each run fills a new queue with 30,000 persistent messages, and starts a new process that drains it into
nginx, which answers 204. CPU (user and system, all threads) and rate are measured from the first tenth of
the messages to the last. RSS is the process's peak. The sidecar's metrics are scraped once a second. A run
counts only if nginx's log has every message. The broker has one node, and shares the machine with the rest.
"""

from benchmarks.support.contenders import CONTENDERS, SIDECAR
from benchmarks.support.figures import print_results, print_table, ratio
from benchmarks.support.forwarding import CPU, RATE, Shape, forward


def run(bench):
    results = bench.in_turn(CONTENDERS, lambda contender, _: forward(bench, contender, Shape()))
    print_results("Contender", results)
    ours = results.pop(SIDECAR)
    print_table(
        ["The sidecar as a multiple of", CPU, RATE],
        [[name, ratio(ours, theirs, CPU), ratio(ours, theirs, RATE)] for name, theirs in results.items()],
    )
