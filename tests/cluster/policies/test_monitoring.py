"""What manifests/monitoring names is what the operator and a sidecar export, by a real Prometheus's word."""

import json
import re

import yaml

from poisonpolicy.sandbox.operator import NAMESPACE, install_manifests
from tests.support.monitoring import MONITORING, alert_rules, manifests, prometheus
from tests.support.pods import pod, sidecar_of
from tests.support.policies import policy
from tests.support.waiting import eventually


def test_the_pod_monitors_select_the_pods_and_name_their_ports(kubectl):
    built = list(yaml.safe_load_all(kubectl("kustomize", MONITORING)))
    monitors = {it["metadata"]["name"]: it for it in built if it["kind"] == "PodMonitor"}
    assert {it["metadata"]["namespace"] for it in built} == {NAMESPACE}
    [operator] = [it["spec"]["template"] for it in install_manifests() if it["kind"] == "Deployment"]
    app = kubectl.create(pod(), dry_run=True)
    for name, selected, container in (
        ("poisonpolicy-operator", operator, operator["spec"]["containers"][0]),
        ("poisonpolicy-sidecars", app, sidecar_of(app)),
    ):
        spec = monitors[name]["spec"]
        assert spec["selector"]["matchLabels"].items() <= selected["metadata"]["labels"].items()
        assert spec["podMetricsEndpoints"][0]["port"] in [it["name"] for it in container["ports"]]


def test_every_query_finds_its_metrics_and_keda_counts_work_in_flight_but_no_dead_letters(
    team, app, tmp_path
):
    honors = [
        it["spec"]["podMetricsEndpoints"][0].get("honorLabels", False)
        for it in manifests("pod-monitors.yaml")
    ]
    targets = {
        team.sandbox.operator.health_port: (NAMESPACE, honors[0]),
        app.metrics_port: (team.namespace, honors[1]),
    }
    with prometheus(tmp_path, targets) as query:
        team.kubectl.apply(policy("running", consumer=app.consumer))
        team.apply("orders", consumer={"port": 80, "backoff": ["1h"]})
        for key, count in {"dead": 16, "wait.1h": 8, "due": 4, "suspects": 2}.items():
            team.vhost.publish("orders.poison", f"orders.poison.{key}", count)
        team.vhost.publish("", "orders")
        with team.vhost.channel() as channel, app.pod("running"):
            eventually(lambda: channel.basic_get("orders")[0])
            [trigger] = manifests("keda-example.yaml")[0]["spec"]["triggers"]
            signal = trigger["metadata"]["query"].replace('"shop"', f'"{team.namespace}"')
            others = " + ".join(
                f'poisonpolicy_policy_{name}{{namespace="{team.namespace}", policy="orders"}}'
                for name in ("dead_letters", "retrying")
            )
            eventually(lambda: (query(signal), query(others)) == ([4 + 2 + 1], [16 + 8 + 4]), 60, 0.5)

            dashboard = (MONITORING / "dashboard.json").read_text()
            variables = {"$namespace": team.namespace, "$policy": "running", "$__rate_interval": "1m"}
            for panel in json.loads(dashboard)["panels"]:
                for target in panel["targets"]:
                    expression = re.sub(r"\$\w+", lambda found: variables[found[0]], target["expr"])
                    eventually(lambda expression=expression: query(expression), 60, 0.5)
            named = set(re.findall(r"poisonpolicy_\w+", f"{alert_rules()} {dashboard}"))
            assert len(named) > 15
            assert [name for name in named if not query(name)] == []
