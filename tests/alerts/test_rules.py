"""The alert rules, run by the machine's promtool, which conda-forge lacks. `make alerts` runs these."""

import json
import subprocess

import pytest

from tests.support.monitoring import MONITORING, alert_rules, manifests

ORDERS = {"namespace": "shop", "policy": "orders"}
BROKER = {"namespace": "messaging", "broker": "rabbitmq"}
IDLE = {f"policy_{name}": "0+0" for name in ("backlog", "due", "suspects", "consumers")}

# An alert, its labels, the minutes that it waits, series that must fire it, and series that must not.
# "1+0" starts at 1 and rises by 0 each minute.
CASES = [
    ("DeadLetters", ORDERS, 1, {"policy_dead_letters": "3+0"}, {"policy_dead_letters": "0+0"}),
    ("NotReady", ORDERS, 10, {"policy_ready": "0+0"}, {"policy_ready": "1+0"}),
    ("NotConsumed", ORDERS, 10, IDLE | {"policy_due": "1+0"}, IDLE),
    (
        "NotConsumed",
        ORDERS,
        10,
        IDLE | {"policy_backlog": "9+9"},
        IDLE | {"policy_backlog": "9+9", "policy_consumers": "1+0"},
    ),
    ("Paused", ORDERS, 5, {"sidecar_paused": "1+0"}, {"sidecar_paused": "0+0"}),
    ("SidecarDisconnected", ORDERS, 5, {"sidecar_connected": "0+0"}, {"sidecar_connected": "1+0"}),
    (
        "CopiesMissed",
        ORDERS,
        1,
        {"sidecar_exchange_copies_missed_total": "0+1"},
        {"sidecar_exchange_copies_missed_total": "7+0"},
    ),
    ("StaleSidecars", ORDERS, 1440, {"policy_stale_sidecars": "1+0"}, {"policy_stale_sidecars": "0+0"}),
    ("BrokerNotReady", BROKER, 5, {"broker_ready": "0+0"}, {"broker_ready": "1+0"}),
    ("RepeatedDrift", {}, 31, {"drift_repairs_total": "0+1"}, {"drift_repairs_total": "0 200+0"}),
    ("NoLeader", {}, 5, {"leader": "0+0"}, {"leader": "1+0"}),
]


@pytest.fixture
def promtool(tmp_path):
    (tmp_path / "rules.yaml").write_text(json.dumps(manifests("alerts.yaml")[0]["spec"]))

    def run(*arguments):
        command = ["promtool", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def scenario(alert, labels, series, firing_at):
    selector = ",".join(f'{name}="{value}"' for name, value in (labels | {"pod": "a"}).items())
    [rule] = [it for it in alert_rules() if it["alert"] == alert]
    summary = rule["annotations"]["summary"]
    for name, value in labels.items():
        summary = summary.replace(f"{{{{ $labels.{name} }}}}", value)
    firing = {"exp_labels": labels | rule["labels"], "exp_annotations": {"summary": summary}}
    return {
        "interval": "1m",
        "input_series": [
            {"series": f"poisonpolicy_{name}{{{selector}}}", "values": f"{values}x{max(firing_at)}"}
            for name, values in series.items()
        ],
        "alert_rule_test": [
            {"alertname": alert, "eval_time": f"{minute}m", "exp_alerts": [firing] if fires else []}
            for minute, fires in firing_at.items()
        ],
    }


def test_each_alert_fires_after_its_wait_and_neither_before_nor_when_all_is_well(promtool, tmp_path):
    tests = []
    for name, labels, wait, bad, good in CASES:
        alert = f"PoisonPolicy{name}"
        tests.append(scenario(alert, labels, bad, {wait - 1: False, wait: True}))
        tests.append(scenario(alert, labels, good, {wait: False}))
    assert {it["alert_rule_test"][0]["alertname"] for it in tests} == {it["alert"] for it in alert_rules()}
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": tests}))
    promtool("check", "rules", "rules.yaml")
    promtool("test", "rules", "tests.yaml")


def test_every_alert_is_in_the_manual():
    page = (MONITORING.parents[1] / "docs/monitoring.md").read_text()
    assert [it["alert"] for it in alert_rules() if f"| `{it['alert']}` |" not in page] == []
