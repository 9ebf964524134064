"""What manifests/monitoring holds, and a real Prometheus to ask."""

import json
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

import yaml

from poisonpolicy.sandbox.operator import answers
from poisonpolicy.sandbox.process import Process, free_port
from tests.support.programs import program

MONITORING = Path(__file__).parents[2] / "manifests/monitoring"


def manifests(name):
    return list(yaml.safe_load_all((MONITORING / name).read_text()))


def alert_rules():
    return [rule for group in manifests("alerts.yaml")[0]["spec"]["groups"] for rule in group["rules"]]


@contextmanager
def prometheus(directory, targets):
    """Yield a function from a query to its values. `targets` are namespace and honorLabels, by port."""
    port = free_port()
    jobs = [
        {
            "job_name": str(target),
            "honor_labels": honor_labels,
            "static_configs": [{"targets": [f"127.0.0.1:{target}"], "labels": {"namespace": namespace}}],
        }
        for target, (namespace, honor_labels) in targets.items()
    ]
    config = directory / "prometheus.yaml"
    config.write_text(json.dumps({"global": {"scrape_interval": "2s"}, "scrape_configs": jobs}))

    def query(expression):
        url = f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}"
        with urllib.request.urlopen(url, timeout=30) as response:
            return [float(it["value"][1]) for it in json.load(response)["data"]["result"]]

    command = [program("prometheus"), f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}"]
    command.append(f"--storage.tsdb.path={directory / 'samples'}")
    with Process("Prometheus", command, log=directory / "prometheus.log", cwd=directory) as server:
        server.wait_until(lambda: answers(port, "/-/ready"))
        yield query
