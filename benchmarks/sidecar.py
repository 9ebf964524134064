"""The sidecar against its peers: 1 KiB messages with 4 headers, 32 in flight, a quorum queue.

Each run fills a new queue with 40,000 persistent messages, and starts a new process that drains it into
nginx, which answers 204. CPU (user and system, all threads) and rate are those of the middle four fifths
of the messages, and the broker's CPU that of the whole run. RSS is the process's peak. The sidecar's metrics
are scraped once a second, and no peer keeps any. A run counts only if nginx's log has every message. The
broker has one node, and shares the machine with the rest. The consumer that only acks calls no app: it shows
what the broker can deliver.

The app never has more than 32 requests. The sidecar raises its prefetch to 128 by itself, so the consumer
that only acks has that prefetch too, and Dapr runs both with 32 and with 128.
"""

from benchmarks.support.chart import draw
from benchmarks.support.contenders import ONLY_ACKS, SIDECAR, only_acks, with_peers
from benchmarks.support.figures import print_results, print_table, ratio
from benchmarks.support.forwarding import CPU, RATE, RSS, Shape, forward

SHAPE = Shape(messages=40_000)


def run(bench):
    peers = with_peers()
    results = bench.in_turn(peers | {ONLY_ACKS: only_acks}, lambda it, _: forward(bench, it, SHAPE))
    print_results("Contender", results)
    ours = results[SIDECAR]
    rows = [
        [name, ratio(theirs, ours, CPU), ratio(ours, theirs, RATE)]
        for name, theirs in results.items()
        if name != SIDECAR
    ]
    print_table(["The sidecar as a multiple of", "Messages a CPU-second", RATE], rows)
    if bench.chart:
        title = "RabbitMQ to an HTTP app: 1 KiB messages, 32 in flight, a quorum queue"
        panels = {RATE: "more is better", CPU: "less is better", RSS: "less is better"}
        bench.chart.write_text(draw(title, {name: results[name] for name in peers}, panels))
