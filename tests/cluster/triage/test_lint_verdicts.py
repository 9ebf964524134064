"""`lint` gives the verdicts that `kubectl apply` gets, and `inject` the pod that the webhook makes."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from poisonpolicy.sandbox.operator import SIDECAR_IMAGE
from tests.cluster.policies.test_validation import CASES as SPECS
from tests.support.triage import Plugin

HEAD = "apiVersion: poisonpolicy.dev/v1alpha1\nkind: PoisonPolicy\n"
KEY = "A" * 43 + "="
POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: app
  labels: {poisonpolicy.dev/inject: "true"}
  annotations: {%s}
spec:
  containers: [{name: app, image: app}]
"""


def policy(more="", metadata="{name: orders}"):
    return f"{HEAD}metadata: {metadata}\nspec:\n  broker: {{name: mq}}\n{more}\n"


def action(spec):
    head = HEAD.replace("PoisonPolicy", "DeadLetterAction")
    return f"{head}metadata: {{name: fix}}\nspec: {{policy: orders, {spec}}}\n"


def replay(wanted):
    return action(f"action: Replay, filter: {{{wanted}}}")


VALID = [
    *(policy(f"  maxRetries: {it}") for it in ("3.0", "1e1", "010", "09", "0o10", "0x10", "1_0", "+1", "~")),
    *(
        policy(f"  queue: {{name: {it}}}")
        for it in ("1:20", "2020-01-01", "=", "yEs", "'n'", "!!str 1", "1.2.3")
    ),
    policy("  queue: {external: Y}"),
    policy("  maxRetries: -1\n  maxRetries: 2"),
    policy("  maxRetries: -1\n  <<: {maxRetries: 2}"),
    policy("  unknown:"),
    policy("status: {backlog: many}"),
    policy("  consumer: &c {port: 80}\n  deadLetter: {}"),
    policy(metadata="{name: orders, namespace: '', labels: {a.b/c: ''}, annotations: {A.b/c: 'x y'}}"),
    "---\n# nothing\n---\n" + policy().replace("\n", "\r\n") + "---\n",
    "\ufeff" + policy(),
    json.dumps({"apiVersion": "v1", "kind": "List", "items": [SPECS[0][0]]}, indent="\t"),
    action("action: Replay"),
    action("action: Rewind, to: 2026-05-04T03:02:01Z, dryRun: true"),
    action("action: Drop, all: true, limit: 1, ratePerSecond: 1, dryRun: true"),
    action("action: Drop, filter: {routingKey: ''}"),
    action(f"action: Peek, publicKey: {KEY}, limit: 1000"),
    action(f"action: Peek, publicKey: {KEY}, limit: 5000, summarize: true"),
    replay("since: 2026-05-04T03:02:01Z, until: '2026-05-04T03:02:01.5-01:00', headers: [{name: a}]"),
    replay("since: 2026-05-04 03:02:01+00:00, until: 2026-05-04 04:00:00Z"),
    POD % "poisonpolicy.dev/policies: orders",
]
INVALID = [
    *(policy(f"  maxRetries: {it}") for it in ("3.5", "1:20", "1e9", "three")),
    *(policy(f"  queue: {{name: {it}}}") for it in ("n", "off", "1e3", "0o7", ".5", ".inf")),
    policy("  maxRetries: 2\n  maxRetries: -1"),
    policy("  max_retries: 1"),
    policy("  queue: {bindings: [null]}"),
    policy("  queue:\n    bindings:\n    - exchange: shop\n      routingKey: #"),
    policy("  queue: {bindings: [{exchange: shop, routingKey: *.placed}]}"),
    policy("\tmaxRetries: 1"),
    policy("maxRetries: 1"),
    policy("status: {unknown: 1}"),
    policy("---\n- a"),
    policy("---\nmaxRetries: 1"),
    *(policy(metadata=it) for it in ("{}", "[]", "{name: Orders}", "{name: 1}", "{name: a, unknown: 1}")),
    *(policy(metadata=f"{{name: a, labels: {{{it}}}}}") for it in ("a: 1", "a: b c", "a/b/c: d")),
    policy(metadata="{name: a, annotations: {a: true}}"),
    policy().replace("v1alpha1", "v1"),
    policy().replace("poisonpolicy.dev", "poisonpolicy.io"),
    policy().replace("PoisonPolicy", "Poisonpolicy"),
    HEAD + "metadata: {name: a}\n",
    *(
        action(f"action: Drop{it}")
        for it in ("", ", limit: 1", ", all: false", ", filter: null", ", filter: {}")
    ),
    action("action: Drop, all: true, filter: {error: x}"),
    action("action: Peek"),
    action("action: Replay, to: 2026-05-04T03:02:01Z"),
    *(action(f"action: Rewind{it}") for it in ("", ", to: 2h", ", to: 2026-05-04T03:02:01Z, limit: 1")),
    action(f"action: Replay, publicKey: {KEY}"),
    action(f"action: Peek, publicKey: {KEY}, limit: 1001"),
    action(f"action: Peek, publicKey: {KEY}, dryRun: true"),
    *(action(f"action: Replay, {it}") for it in ("summarize: true", "limit: 0", "ratePerSecond: 0")),
    *map(replay, ("ids: []", "error: ''", "error: null", "reason: crashed", "causes: [x]", "ids: [1]")),
    *map(replay, ("since: 2h", "since: 2026-05-04", "since: 2026-02-30T00:00:00Z")),
    replay("since: 2026-05-04T03:00:00Z, until: 2026-05-04T04:00:00+02:00"),
    POD % "",
    POD % "poisonpolicy.dev/policies: orders, poisonpolicy.dev/sidecar-port: 9000",
]


def test_lint_refuses_just_the_files_that_the_cluster_refuses(kubectl, tmp_path):
    texts = {str(tmp_path / f"{number}.yaml"): text for number, text in enumerate(VALID + INVALID)}
    for path, text in texts.items():
        Path(path).write_bytes(text.encode())

    def accepted(path):
        return kubectl.succeeds("apply", "--dry-run=server", "-f", path)

    with ThreadPoolExecutor(4) as pool:
        by_cluster = {
            texts[path] for path, ok in zip(texts, pool.map(accepted, texts), strict=True) if not ok
        }
    findings = Plugin().json("lint", "-f", tmp_path, code=1)["findings"]
    assert by_cluster == set(INVALID)
    assert {texts[it["file"]] for it in findings if it["severity"] == "error"} == set(INVALID)


def test_lint_gives_the_verdicts_that_the_api_server_is_known_to_give_on_specs(tmp_path):
    for number, (manifest, _) in enumerate(SPECS):
        (tmp_path / f"{number}.json").write_text(json.dumps(manifest))
    findings = Plugin().json("lint", "-f", tmp_path, code=1)["findings"]
    refused = {int(Path(it["file"]).stem) for it in findings if it["severity"] == "error"}
    assert refused == {number for number, (_, field) in enumerate(SPECS) if field}


def test_inject_changes_no_value_that_kubectl_would_read(kubectl):
    values = ["0x52908400098527886E0F7030069857D2E4169EE7", "0b" + "1" * 65, "!!binary aGk=", "1:20", "._1"]
    text = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: other}\ndata:\n"
    text += "".join(f"  key{number}: {it}\n" for number, it in enumerate(values))
    before, after = (
        json.loads(kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=it))["data"]
        for it in (text, Plugin()("inject", "-f", "-", stdin=text).stdout)
    )
    assert after == before


def test_inject_makes_the_pod_that_the_webhook_makes(kubectl):
    pod = POD % "poisonpolicy.dev/policies: 'orders,refunds'"
    by_webhook = json.loads(kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=pod))["spec"]
    injected = Plugin().json("inject", "-f", "-", "--image", SIDECAR_IMAGE, stdin=pod)
    # With no label, the webhook never sees it.
    del injected["metadata"]["labels"]
    offline = kubectl.create(injected, dry_run=True)["spec"]
    assert offline["initContainers"] == by_webhook["initContainers"]
    ours = [[it for it in spec["volumes"] if "poisonpolicy" in it["name"]] for spec in (offline, by_webhook)]
    assert ours[0] == ours[1] and len(ours[0]) == 3
