"""Flux and Argo CD agree on every status that the operator can write."""

import pytest

from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.status import STALLING, Reason
from poisonpolicy.controllers.conditions import Counts, action_health, broker_status, policy_status
from poisonpolicy.controllers.outcome import Outcome, Problem
from tests.support.health import ARGO_FOR_KSTATUS, argo, kstatus
from tests.support.topology import policy_of

TROUBLED = Counts(dead_letters=9, consumers=0, pause=PauseCause.APP_FAILING, sidecars=0)
POLICY = policy_of("orders", {"consumer": {"port": 80}})


def verdict(kind, status, generation=1):
    resource = {"kind": kind, "metadata": {"generation": generation}, "status": status}
    assert argo(resource)[0] == ARGO_FOR_KSTATUS[kstatus(resource)]
    return kstatus(resource)


@pytest.mark.parametrize("reason", [None, Reason.BROKER_UNREACHABLE, *sorted(STALLING)])
def test_only_readiness_bears_on_health_and_only_that_of_the_current_generation(reason):
    outcome = Outcome("uid", 1, reason and Problem(reason, 'Do "this" with 注文.', False), POLICY)
    expected = "Current" if reason is None else "Failed" if reason in STALLING else "InProgress"
    for kind, status in (
        ("PoisonPolicy", policy_status(outcome, TROUBLED, {}, "now")),
        ("MessageBroker", broker_status(outcome, "4.2", {}, "now")),
    ):
        assert verdict(kind, status) == expected
        assert verdict(kind, status, generation=2) == "InProgress"


@pytest.mark.parametrize(
    ("phase", "expected"),
    [("Pending", "InProgress"), ("Running", "InProgress"), ("Succeeded", "Current"), ("Failed", "Failed")],
)
def test_an_action_is_healthy_only_once_it_has_succeeded(phase, expected):
    assert verdict("DeadLetterAction", action_health("uid", 1, {"phase": phase}, "now")) == expected


def test_argo_takes_a_resource_with_no_status_for_unfinished():
    assert argo({"kind": "PoisonPolicy", "metadata": {"generation": 1}})[0] == "Progressing"
