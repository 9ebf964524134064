"""A policy and its app, as their owner sees them: through kubectl and the broker."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pika

from tests.node.images import IMAGE
from tests.support.waiting import eventually


def kubectl_poison(kubectl, *arguments):
    """kubectl finds the plugin on PATH, and the plugin finds kubectl there."""
    path = os.pathsep.join(map(str, (Path(sys.executable).parent, kubectl.program.parent, os.defpath)))
    environment = {"PATH": path, "KUBECONFIG": kubectl.kubeconfig, "HOME": kubectl.kubeconfig.parent}
    command = [kubectl.program, "poison", *arguments, f"--namespace={kubectl.namespace}"]
    return subprocess.check_output(command, env=environment, text=True, timeout=120)


def statuses(pod):
    """By container name, sidecars included."""
    listed = (*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ()))
    return {each["name"]: each for each in listed}


def restarts(pod):
    return {name: status["restartCount"] for name, status in statuses(pod).items()}


class Workload:
    def __init__(self, kubectl, vhost, name):
        self.kubectl = kubectl
        self.name = name
        self.queue = f"shop.{name}"
        self._vhost = vhost
        self._receipts = []
        vhost.declare(f"receipts.{name}", "classic")

    def apply_policy(self, max_retries=3, source=None, **consumer):
        """`source` has the broker and its queue or topic, in place of a queue on RabbitMQ."""
        spec = source or {
            "broker": {"name": "rabbitmq", "namespace": "messaging"},
            "queue": {"name": self.queue, "bindings": [{"exchange": "shop", "routingKey": self.name}]},
        }
        spec = spec | {
            "maxRetries": max_retries,
            "consumer": {"port": 8080, "backoff": ["100ms"]} | consumer,
        }
        self.kubectl.apply(self._manifest("poisonpolicy.dev/v1alpha1", "PoisonPolicy", spec))
        self.kubectl("wait", "--for=condition=Ready", f"poisonpolicy/{self.name}", "--timeout=90s")

    def deploy(self, replicas=1):
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": self.name}}}
        self.kubectl.apply(self._manifest("apps/v1", "Deployment", spec | {"template": self._pod("Always")}))

    def start_idle_pod(self, policy):
        """Its app never listens."""
        template = self._pod("Always")
        template["metadata"] |= {"name": self.name, "annotations": {"poisonpolicy.dev/policies": policy}}
        template["spec"]["containers"][0]["command"] = ["sleep", "inf"]
        self.kubectl.apply({"apiVersion": "v1", "kind": "Pod"} | template)

    def start_job(self):
        self.kubectl.apply(self._manifest("batch/v1", "Job", {"template": self._pod("Never")}))

    def wait_for_rollout(self):
        self.kubectl("rollout", "status", f"deployment/{self.name}", "--timeout=150s")

    def pods(self):
        return self.kubectl.get("pods", f"--selector=app={self.name}")["items"]

    def status(self):
        return self.kubectl.get("poisonpolicy", self.name)["status"]

    @contextmanager
    def publisher(self):
        properties = pika.BasicProperties(delivery_mode=2)
        with self._vhost.channel() as channel:
            yield lambda body: channel.basic_publish("shop", self.name, body, properties, mandatory=True)

    def publish(self, *bodies):
        with self.publisher() as publish:
            for body in bodies:
                publish(body)

    def receipts(self):
        with self._vhost.channel() as channel:
            while body := channel.basic_get(f"receipts.{self.name}", auto_ack=True)[2]:
                self._receipts.append(json.loads(body))
        return self._receipts

    def wait_until_handled(self, *bodies):
        def handled():
            assert set(bodies) - {each["body"] for each in self.receipts()} == set()
            return True

        eventually(handled, timeout=90, interval=0.3)

    def stop_and_count(self):
        """Messages by queue. With the pods gone, any that they had not acknowledged count too."""
        self.kubectl("delete", "deployment", self.name, "--ignore-not-found")
        eventually(lambda: not self.pods(), timeout=90, interval=0.3)
        return self.counts()

    def counts(self):
        queues = (name for name in self._vhost.names("queues") if f"{name}.".startswith(f"{self.queue}."))
        return {name: count for name in queues if (count := self._vhost.ready(name))}

    def dead_letter(self):
        with self._vhost.channel() as channel:
            _, properties, body = channel.basic_get(f"{self.queue}.dlq")
        return body, properties.headers

    def _manifest(self, api_version, kind, spec):
        return {"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name}, "spec": spec}

    def _pod(self, restart_policy):
        server = self._vhost.rabbitmq
        variables = {
            "BROKER": f"amqp://{server.username}:{server.password}@rabbitmq.messaging.svc/?heartbeat=0",
            "RECEIPTS": f"receipts.{self.name}",
        }
        app = {
            "name": "app",
            # Only because it has Python and pika.
            "image": IMAGE,
            "command": ["python", "/app/app.py"],
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "resources": {"limits": {"memory": "96Mi"}},
            "volumeMounts": [{"name": "app", "mountPath": "/app"}],
            "securityContext": {
                "runAsNonRoot": True,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        return {
            "metadata": {
                "labels": {"app": self.name, "poisonpolicy.dev/inject": "true"},
                "annotations": {"poisonpolicy.dev/policies": self.name},
            },
            "spec": {
                "restartPolicy": restart_policy,
                "containers": [app],
                "volumes": [{"name": "app", "configMap": {"name": "app"}}],
            },
        }
