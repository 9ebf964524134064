"""The seeded fault suite. docs/fault-suite.md describes it."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.faults import FAULTS
from tests.chaos.suite import Plan, run


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=Plan.seed, help="default: %(default)s")
    parser.add_argument("--messages", type=positive, default=Plan.messages, help="at least: %(default)s")
    parser.add_argument("--faults", type=positive, default=Plan.faults, help="at least: %(default)s")
    parser.add_argument(
        "--only", nargs="+", choices=FAULTS, default=FAULTS, metavar="FAULT", help="of: %(choices)s"
    )
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes, too")
    arguments = parser.parse_args()

    plan = Plan(arguments.seed, arguments.messages, arguments.faults, tuple(arguments.only))
    folder, began = Path(tempfile.mkdtemp(prefix="poisonpolicy-chaos-")), time.monotonic()
    outcome = run(plan, folder, say=lambda line: print(line, file=sys.stderr))
    verdict = "PASSED" if outcome.audit.passed else "FAILED"
    print(f"\n{outcome}\n\n{verdict} with seed {plan.seed}, in {time.monotonic() - began:.0f} s")
    if outcome.audit.passed and not arguments.keep:
        shutil.rmtree(folder)
    else:
        print(f"The logs are in {folder}")
    return 0 if outcome.audit.passed else 1


sys.exit(main())
