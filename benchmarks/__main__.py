"""Run benchmarks, and print their figures as Markdown: medians, with the lowest and highest in brackets."""

import argparse
import os
import pkgutil
import platform
import sys
from importlib import import_module
from pathlib import Path

import benchmarks
from benchmarks.support.bench import open_bench

NAMES = [
    it.name for it in pkgutil.iter_modules(benchmarks.__path__) if not it.ispkg and it.name != "__main__"
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contender (default: %(default)s)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the amount of work")
    parser.add_argument(
        "--chart", type=Path, metavar="FILE", help="where `sidecar` draws its figures, as SVG"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}: choose from {', '.join(NAMES)}")
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("--rounds and --scale must be above 0")

    print(
        f"{os.cpu_count()} cores at load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}, "
        f"{arguments.rounds} rounds at scale {arguments.scale:g}"
    )
    for name in arguments.names or NAMES:
        benchmark = import_module(f"benchmarks.{name}")
        print(f"\n## {name}\n\n{benchmark.__doc__.splitlines()[0]}", flush=True)
        with open_bench(arguments.rounds, arguments.scale, arguments.chart) as bench:
            benchmark.run(bench)
    return 0


sys.exit(main())
