"""The sidecar against a hand-written consumer, on other shapes of work.

The method is that of `sidecar`, with fewer messages, and each row changes one thing. For bodies over 16 KiB,
nginx reads the whole body before it answers. TLS is between the consumer and the broker. Against the Dapr
protocol the plain consumer builds the same envelope, and against Strict it has one message in flight.
"""

from dataclasses import replace

from benchmarks.support.contenders import MAIN_CONTENDERS, PLAIN, SIDECAR
from benchmarks.support.figures import print_table, ratio, spread
from benchmarks.support.forwarding import CPU, RATE, RSS, Shape, forward

USUAL = Shape(messages=5000)
SHAPES = {
    "100 B": replace(USUAL, body_bytes=100),
    "64 KiB": Shape(messages=2000, body_bytes=64 * 1024),
    "1 MiB": Shape(messages=250, body_bytes=1024 * 1024),
    "30 headers": Shape(messages=3000, headers=30),
    "1 in flight": Shape(messages=1000, in_flight=1),
    "256 in flight": replace(USUAL, in_flight=256),
    "TLS": replace(USUAL, tls=True),
    "Dapr protocol": replace(USUAL, protocol="Dapr"),
    "Strict": Shape(messages=1000, in_flight=1, ordering="Strict"),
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
