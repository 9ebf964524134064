"""The scenario app in a pod, with the real sidecar as the webhook injects it."""

import json
from pathlib import Path

from poisonpolicy.sandbox.local_pod import LocalPod
from poisonpolicy.sandbox.process import free_port
from tests.support.pods import pod

_APP = str(Path(__file__).with_name("scenario_app.py"))


class LocalApp:
    def __init__(self, kubectl, directory):
        self.consumer = {"port": free_port(), "backoff": []}
        self.metrics_port = free_port()
        self._kubectl = kubectl
        self._directory = directory

    def pod(self, policy):
        manifest = pod(
            policy,
            annotations={"poisonpolicy.dev/sidecar-port": str(self.metrics_port)},
            containers=[
                {"name": "app", "image": "app", "command": ["python", _APP, str(self.consumer["port"])]}
            ],
        )
        self._pod = LocalPod(self._kubectl, self._kubectl.create(manifest), self._directory)
        return self._pod

    def calls(self):
        *lines, _unfinished = self._pod.log("app").read_text().split("\n")
        calls = (json.loads(line) for line in lines if line.startswith("{"))
        return [call | {"body": bytes.fromhex(call["body"])} for call in calls]

    def done(self):
        """The bodies that the app has answered with success."""
        attempts = ((it["body"], it["attempt"]) for it in self.calls())
        return {
            body for body, n in attempts if body.startswith(b"good") or (body.startswith(b"flaky") and n > 1)
        }
