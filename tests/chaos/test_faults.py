import sys
from pathlib import Path

import pytest

from tests.chaos.faults import FAULTS
from tests.chaos.suite import Plan, run


# Nodes start many times over, which a loaded machine can stretch to minutes.
@pytest.mark.timeout(900)
def test_the_promise_holds_under_every_kind_of_fault(tmp_path):
    outcome = run(Plan(messages=4000, faults=16), tmp_path)

    assert outcome.audit.passed, f"{outcome}\nThe logs are in {tmp_path}"
    assert outcome.faults.keys() == FAULTS.keys()
    assert outcome.audit.figures["confirmed publishes"] >= 4000
    assert outcome.audit.figures["dead-lettered"] > 0


def test_the_ledger_reports_losses_when_confirms_are_switched_off(tmp_path):
    plan = Plan(
        messages=1000,
        faults=1,
        kinds=("dead-letter-queues-missing",),
        nodes=1,
        sidecar_command=(sys.executable, str(Path(__file__).with_name("unconfirmed_sidecar.py")), "sidecar"),
        patience_seconds=5,
    )

    outcome = run(plan, tmp_path)

    lost = outcome.audit.violations["lost"]
    assert not outcome.audit.passed
    assert any(body.startswith("reject ") for body in lost), outcome
    assert lost[0] in str(outcome)
