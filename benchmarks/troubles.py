"""How much of its clean rate the sidecar keeps when a few messages fail, or are slow.

The method is that of `sidecar`, with 60,000 messages. A failing message gets a 500 at its first attempt,
after which nginx closes the connection, and it is retried after 100 ms. A slow message takes 100 ms, and
holds one of the 32 places.
"""

from dataclasses import replace

from benchmarks.support.contenders import sidecar
from benchmarks.support.figures import print_results, print_table, ratio
from benchmarks.support.forwarding import RATE, Shape, forward

CLEAN = Shape(messages=60_000)
TROUBLES = {
    "1% failing": replace(CLEAN, odd_kind="flaky", odd_every=100),
    "1 in 200 slow": replace(CLEAN, odd_kind="slow", odd_every=200),
}


def run(bench):
    results = bench.in_turn({"Clean": CLEAN} | TROUBLES, lambda shape, _: forward(bench, sidecar, shape))
    print_results("Work", results)
    rows = [[name, ratio(results[name], results["Clean"], RATE)] for name in TROUBLES]
    print_table(["Work", "Share of the clean rate"], rows)
