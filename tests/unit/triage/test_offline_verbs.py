"""`lint`, `plan` and `inject`, which need no cluster."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from poisonpolicy.api import crd, model
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.plugin import cluster
from poisonpolicy.plugin.dialect import DialectError, Parser, dump_yaml
from poisonpolicy.topology.desired import desired
from tests.support.triage import PROGRAMS, Plugin

poison = Plugin()
EXAMPLES = Path(__file__).parents[3] / "manifests/examples"
ORDERS = (EXAMPLES / "orders.yaml").read_text()
FAULTY = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: other}
---
apiVersion: poisonpolicy.dev/v1alpha1
kind: PoisonPolicy
metadata:
  name: orders
spec:
  broker: {name: rabbitmq}
  maxRetry: 3
  queue:
    name: no
    bindings:
      - exchange: shop
        routingKey: #
  deletionPolicy: Retain
  deletionPolicy: Delete
"""
WORKLOADS = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout}
spec:
  template:
    metadata:
      labels: {poisonpolicy.dev/inject: "true"}
      annotations: {poisonpolicy.dev/policies: orders}
    spec:
      initContainers: &containers [{name: setup, image: app}]
      containers: *containers
---
apiVersion: v1
kind: ConfigMap
metadata: {name: other}
data: {answer: "y", size: "1e3", day: 2020-01-01, script: "a\\nb\\n"}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {poisonpolicy.dev/inject: "true"}
          annotations: {poisonpolicy.dev/policies: orders}
        spec: {containers: [{name: app, image: app}]}
"""


def test_lint_names_the_file_line_and_field_of_every_fault(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/faulty.yml").write_text(FAULTY)
    (tmp_path / "broken.yaml").write_text("kind: A\n\tname: b\n")
    (tmp_path / "README.md").write_text("Not: [yaml")
    lines = poison("lint", "-f", tmp_path, "-f", "-", stdin=ORDERS, code=1).stdout.splitlines()
    expected = [
        "broken.yaml:2: error: ",
        "shop/faulty.yml:11: error: PoisonPolicy orders: spec.maxRetry: is not a known field. Did you mean",
        "shop/faulty.yml:13: error: PoisonPolicy orders: spec.queue.name: must be text",
        "shop/faulty.yml:16: error: PoisonPolicy orders: spec.queue.bindings[0].routingKey: is required",
        "shop/faulty.yml:18: warning: deletionPolicy is given twice",
    ]
    for line, start in zip(lines[:-1], expected, strict=True):
        assert line.startswith(f"{tmp_path}/{start}")
    assert lines[-1] == "4 errors in 2 resources of 3 files. Skipped 1 other resource."
    assert "cannot read" in poison("lint", "-f", tmp_path / "absent.yaml", code=1).stderr


def test_lint_warns_of_a_resource_that_one_folder_defines_twice(tmp_path):
    (tmp_path / "staging").mkdir()
    for name in ("a.yaml", "b.yaml", "staging/a.yaml"):
        (tmp_path / name).write_text(ORDERS)
    (tmp_path / "c.yaml").write_text(ORDERS.replace("metadata:", "metadata:\n  namespace: other"))
    (finding,) = poison.json("lint", "-f", tmp_path)["findings"]
    assert (finding["file"], finding["severity"]) == (str(tmp_path / "b.yaml"), "warning")
    assert f"also at {tmp_path}/a.yaml" in finding["message"]


def test_plan_lists_what_the_operator_would_create_however_the_file_was_saved(tmp_path):
    (plan,) = poison.json("plan", "-f", "-", stdin=f"{WORKLOADS}---\n{ORDERS}")["policies"]
    wanted = desired(PoisonPolicy.model_validate(yaml.safe_load(ORDERS)))
    queues = (it.declaration for it in (wanted.work, wanted.dead_letters, *wanted.private_queues))
    assert {it["name"]: it["arguments"] for it in plan["queues"]} == {it.name: it.arguments for it in queues}
    assert len(plan["bindings"]) == len(wanted.private_bindings + wanted.work_bindings)

    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / f"{encoding}.yaml").write_bytes(
            f"---\n{ORDERS}---\n".replace("\n", "\r\n").encode(encoding)
        )
    assert poison.json("plan", "-f", tmp_path)["policies"] == [plan, plan]
    assert "orders.poison.wait.10s" in poison("plan", "-f", EXAMPLES).stdout
    assert poison("plan", "-f", "-", stdin=FAULTY, code=1).stdout == ""


def test_inject_adds_one_sidecar_to_each_workload_that_asks_and_changes_nothing_else():
    once = poison("inject", "-f", "-", "--image", "sidecar:1", stdin=WORKLOADS).stdout
    deployment, other, job = (it.value for it in Parser(once).documents())
    pod = deployment["spec"]["template"]["spec"]
    assert [[it["image"] for it in pod[kind]] for kind in ("initContainers", "containers")] == [
        *(["app", "sidecar:1"], ["app"])
    ]
    assert (
        job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["initContainers"] == pod["initContainers"][1:]
    )
    assert other["data"] == {"answer": "y", "size": "1e3", "day": "2020-01-01", "script": "a\nb\n"}
    assert poison("inject", "-f", "-", "--image", "sidecar:1", stdin=once).stdout == once


@pytest.mark.parametrize(
    ("change", "line", "cause"),
    [(("policies: orders", "policies: ''"), 8, "names no PoisonPolicy"), (('"true"', "true"), 7, "Quote it")],
)
def test_inject_prints_nothing_if_a_workload_is_refused(change, line, cause):
    refused = poison("inject", "-f", "-", stdin=WORKLOADS.replace(*change), code=1)
    assert refused.stdout == "" and f"<stdin>:{line}: error" in refused.stderr and cause in refused.stderr


def test_json_is_read_with_the_escapes_that_yaml_lacks():
    document = {"note": "paid \U0001f4b6", "escaped": r"\ud83d\udcb6"}
    assert [it.value for it in Parser(json.dumps(document)).documents()] == [document]


TEXTS = st.text(max_size=8) | st.text("0123456789eEoxyn~.-_:+", max_size=5)


@given(st.dictionaries(TEXTS, TEXTS | st.integers() | st.booleans() | st.none()))
def test_what_is_written_reads_back_the_same_for_kubectl_and_for_pyyaml(document):
    written = dump_yaml([document])
    assert [it.value for it in Parser(written).documents()] == [document] == [yaml.safe_load(written)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- " * 200 + "x", "nests"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "more than"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} {{k: *a{n}}}\n" for n in range(200)), "nests"),
        # Never closed, so a limit that is checked at the end would come too late.
        ("a: &a [" + "x, " * 2000 + "]\nb: [" + "*a, " * 2000, "1,000,000 values"),
        ("a: &a {k: [" + "x, " * 2000 + "]}\nb:\n" + "  <<: *a\n" * 2000, "1,000,000 values"),
        (("---\na: &a " + "x" * 10_000 + "\nb: [" + "*a, " * 1000 + "]\n") * 10, "64 MiB"),
        ("{a: 1}\n{a: 2}", "--- between"),
        ("a: !!binary x", "base64"),
        ("a: &a [*a]", "no anchor"),
        ("name: {{ .Values.name }}", "template"),
        ("a:\n\tb: c", "tab"),
        ("a:\xa0b\nc: d", "Line 1 has a no-break space"),
        ("a: b\nc: \0", "control characters"),
    ],
    ids=[
        *("deep", "aliases", "chain", "open list", "merges", "long text", "stream", "not base64", "cycle"),
        *("template", "tab", "no-break space", "binary"),
    ],
)
def test_yaml_that_cannot_be_a_manifest_is_refused_with_its_cause(text, cause):
    with pytest.raises(DialectError, match=cause):
        list(Parser(text).documents())


@pytest.mark.parametrize(
    ("wanted", "field"),
    [
        ("{reasons: [crashed], error: }", "filter.error"),
        ("\n    reasons: [crashed]\n    routingKey: #.paid", "filter.routingKey"),
        ("{headers: [{name: tenant, value: }]}", "value"),
        ("", "filter"),
    ],
)
def test_lint_refuses_a_blank_that_would_widen_a_filter(wanted, field):
    head = f"apiVersion: {model.API_VERSION}\nkind: DeadLetterAction\nmetadata: {{name: fix}}\n"
    text = f"{head}spec:\n  policy: orders\n  action: Replay\n  filter: {wanted}\n"
    assert f"{field}: is blank" in poison("lint", "-f", "-", stdin=text, code=1).stdout


ON_KAFKA = f"""\
apiVersion: {model.API_VERSION}
kind: PoisonPolicy
metadata: {{name: payments}}
spec:
  broker: {{name: kafka}}
  consumer: {{port: 8080}}
  topic:
    group: ledger
    partitions: 6
    config:
      retention.ms: 60000
"""


def test_plan_shows_a_kafka_policy_s_topics_and_group():
    (plan,) = poison.json("plan", "-f", "-", stdin=ON_KAFKA)["policies"]
    assert [(it["name"], it["config"]["retention.ms"]) for it in plan["topics"][:2]] == [
        ("payments", "60000"),
        ("payments.ledger.dlq", "-1"),
    ]
    shown = poison("plan", "-f", "-", stdin=ON_KAFKA).stdout
    assert all(it in shown for it in ("6 partitions", "payments.ledger.replay", "    ledger\n"))


def test_lint_says_once_how_to_write_a_topic_setting_that_is_neither_text_nor_whole():
    (finding,) = poison.json("lint", "-f", "-", stdin=f"{ON_KAFKA}      preallocate: no\n", code=1)[
        "findings"
    ]
    assert (finding["line"], finding["field"]) == (12, "spec.topic.config.preallocate")
    assert "Quote it" in finding["message"]


def test_text_that_the_locale_lacks_is_spelled_out(tmp_path):
    (file := tmp_path / "policy.yaml").write_bytes(ON_KAFKA.replace("payments", "Seë").encode())
    command = [PROGRAMS / "kubectl-poison", "lint", "-f", file]
    done = subprocess.run(command, env={"PYTHONIOENCODING": "ascii"}, capture_output=True, text=True)
    assert r"Se\xeb: metadata.name" in done.stdout and not done.stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "poisonpolicy.plugin.cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1].split(".")[0] for line in done.stderr.splitlines()}
    assert "replay" in done.stdout and "typer" in imported
    assert not imported & {"kubernetes", "pydantic", "cryptography", "yaml", "rich", "aiohttp"}


def test_the_plugin_s_names_are_those_of_the_api():
    assert (cluster.API_VERSION, cluster.POLICIES, cluster.ACTIONS) == (
        model.API_VERSION,
        crd.POLICIES,
        crd.ACTIONS,
    )


def test_flags_are_checked_before_any_cluster_is_asked():
    assert "time zone" in poison("why", "orders", "--since", "2026-05-04T03:00", code=2).stderr
    assert "crashed" in poison("replay", "orders", "--reason", "crash", code=2).stderr
    assert poison("drop", "orders", code=2).stderr.startswith("error: give a filter")
    assert "no kubeconfig" in poison("why", "orders", "--since", "2d", code=1).stderr
