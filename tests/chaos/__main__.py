"""The seeded fault suite. docs/fault-suite.md describes it."""

import argparse
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tests.chaos.suite import KAFKA, RABBITMQ, run


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--kafka", action="store_true", help="run on Kafka instead of RabbitMQ")
    parser.add_argument("--seed", type=int, default=RABBITMQ.seed, help="default: %(default)s")
    for size in ("messages", "faults"):
        defaults = f"{getattr(RABBITMQ, size)}, and {getattr(KAFKA, size)} on Kafka"
        parser.add_argument(f"--{size}", type=positive, help=f"at least this many (default: {defaults})")
    parser.add_argument("--only", nargs="+", metavar="FAULT", help="these kinds of fault alone")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes, too")
    arguments = parser.parse_args()

    plan = KAFKA if arguments.kafka else RABBITMQ
    kinds = arguments.only or plan.kinds
    if unknown := [name for name in kinds if name not in plan.kinds]:
        parser.error(f"{plan.broker} has no fault {unknown[0]}. It has: {', '.join(plan.kinds)}")
    plan = replace(
        plan.only(*kinds),
        seed=arguments.seed,
        messages=arguments.messages or plan.messages,
        faults=arguments.faults or plan.faults,
    )
    folder, began = Path(tempfile.mkdtemp(prefix="poisonpolicy-chaos-")), time.monotonic()
    outcome = run(plan, folder, say=lambda line: print(line, file=sys.stderr))
    verdict, seconds = "PASSED" if outcome.audit.passed else "FAILED", time.monotonic() - began
    print(f"\n{outcome}\n\n{verdict} on {plan.broker} with seed {plan.seed}, in {seconds:.0f} s")
    if outcome.audit.passed and not arguments.keep:
        shutil.rmtree(folder)
    else:
        print(f"The logs are in {folder}")
    return 0 if outcome.audit.passed else 1


sys.exit(main())
