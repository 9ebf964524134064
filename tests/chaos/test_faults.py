import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from tests.chaos.policies import proof_against_chance
from tests.chaos.suite import KAFKA, RABBITMQ, run


def run_each_fault_once(plan, messages, folder):
    kinds = {name: replace(kind, weight=1) for name, kind in plan.kinds.items()}
    policies = proof_against_chance(plan.policies)

    outcome = run(replace(plan, policies=policies, kinds=kinds, faults=len(kinds), messages=messages), folder)

    assert outcome.audit.passed, f"{outcome}\nThe logs are in {folder}"
    assert outcome.faults == Counter(plan.kinds.keys())
    figures = outcome.audit.figures
    assert figures["confirmed publishes"] >= messages
    assert figures["dead-lettered"] > 0 and figures["of those, in an order"] > 0
    return figures


# Nodes start many times over, which a loaded machine can stretch to minutes.
@pytest.mark.timeout(900)
def test_the_promise_holds_on_rabbitmq_under_every_kind_of_fault(tmp_path):
    run_each_fault_once(RABBITMQ, 4000, tmp_path)


@pytest.mark.kafka
@pytest.mark.timeout(900)
def test_the_promise_holds_on_kafka_under_every_kind_of_fault(tmp_path):
    figures = run_each_fault_once(KAFKA, 2000, tmp_path)

    # The compaction fault checks itself: it ends only once its records are gone from the topic.
    assert figures["aborted"] > 0


def test_the_ledger_reports_losses_when_confirms_are_switched_off(tmp_path):
    plan = replace(
        RABBITMQ.only("dead-letter-queues-missing"),
        policies={"orders": proof_against_chance(RABBITMQ.policies)["orders"]},
        messages=1000,
        faults=1,
        nodes=1,
        sidecar_command=(sys.executable, str(Path(__file__).with_name("unconfirmed_sidecar.py")), "sidecar"),
        patience_seconds=5,
    )

    outcome = run(plan, tmp_path)

    lost = outcome.audit.violations["lost"]
    assert not outcome.audit.passed
    assert any(body.startswith("reject ") for body in lost), outcome
    assert lost[0] in str(outcome)
