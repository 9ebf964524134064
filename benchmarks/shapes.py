"""The sidecar against a hand-written consumer, on other shapes of work.

The method is that of `sidecar`, and each row changes one thing. For bodies over 16 KiB, nginx reads the
whole body before it answers. A failing message gets a 500 at its first attempt, after which nginx closes
the connection: the sidecar retries it after 100 ms, and the plain consumer publishes a confirmed copy to
the tail. A slow message takes 100 ms. Against Strict, the plain consumer has one message in flight.
"""

from dataclasses import replace

from benchmarks.support.contenders import MAIN_CONTENDERS, PLAIN, SIDECAR
from benchmarks.support.figures import print_table, ratio, spread
from benchmarks.support.forwarding import CPU, RATE, RSS, Shape, forward

USUAL = Shape(messages=10_000)
SHAPES = {
    "1 KiB, 32 in flight": USUAL,
    "100 B": replace(USUAL, body_bytes=100),
    "64 KiB": Shape(messages=2000, body_bytes=64 * 1024),
    "1 MiB": Shape(messages=300, body_bytes=1024 * 1024),
    "30 headers": Shape(messages=6000, headers=30),
    "1 in flight": Shape(messages=1000, in_flight=1),
    "256 in flight": replace(USUAL, in_flight=256),
    "Dapr protocol": replace(USUAL, protocol="Dapr"),
    "Strict": Shape(messages=1000, in_flight=1, ordering="Strict"),
    "1% failing": replace(USUAL, odd_kind="flaky", odd_every=100),
    "1 in 200 slow": replace(USUAL, odd_kind="slow", odd_every=200),
}


def run(bench):
    results = {
        name: bench.in_turn(MAIN_CONTENDERS, lambda contender, _, it=shape: forward(bench, contender, it))
        for name, shape in SHAPES.items()
    }
    for column in (CPU, RATE, RSS):
        rows = [
            [
                name,
                *(spread(run[column] for run in runs) for runs in found.values()),
                ratio(found[SIDECAR], found[PLAIN], column),
            ]
            for name, found in results.items()
        ]
        print_table([column, *MAIN_CONTENDERS, "Ratio"], rows)
