"""A sandbox to fill with policies, and what they stand for on the broker."""

import json
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, contextmanager
from datetime import datetime

from poisonpolicy.api.model import API_VERSION
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.sandbox.process import LOOPBACK
from poisonpolicy.sandbox.sandbox import Sandbox
from poisonpolicy.topology.objects import Binding, BrokerPolicy, Exchange, Permissions, Queue
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.planner import plan
from poisonpolicy.topology.users import Users
from tests.support.management import Vhost
from tests.support.policies import Team, policy
from tests.support.programs import RABBITMQ_VERSION
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

NAMESPACE, VHOST = "default", "/"
SHARED_EXCHANGE = Exchange("amq.topic", "topic")
LONGEST_WAIT_SECONDS = 1800


def manifests(numbers, *, consumer=True):
    """Each has one binding, and every default. With a consumer that is 7 quorum queues and 8 bindings."""
    binding = {"exchange": SHARED_EXCHANGE.name, "exchangeType": SHARED_EXCHANGE.type}
    return [
        policy(
            f"p{number}",
            queue={"bindings": [binding | {"routingKey": f"p{number}.#"}]},
            **({"consumer": {"port": 8080}} if consumer else {}),
        )
        for number in numbers
    ]


def steps_of(manifest):
    """What the operator would do for this policy on an empty broker."""
    metadata = manifest["metadata"] | {"namespace": NAMESPACE}
    model = PoisonPolicy.model_validate(manifest | {"metadata": metadata})
    empty = Observed(exchanges={SHARED_EXCHANGE.name: SHARED_EXCHANGE})
    user = Users("benchmark", VHOST).plan(model, "password", empty, new_password=True)
    return [*plan(model, empty), *(user if model.spec.consumer else [])]


def objects_of(policies, kind):
    return [step.target for it in policies for step in steps_of(it) if isinstance(step.target, kind)]


def check_declared(vhost, policies):
    """The broker has exactly their queues, bindings, broker policies and users' permissions."""

    def listed(*path, columns):
        found = vhost.api("GET", *path, query=f"disable_stats=true&columns={','.join(columns)}")
        return [tuple(it[column] for column in columns) for it in found]

    queues = listed("queues", VHOST, columns=["name", "arguments"])
    assert dict(queues) == {it.name: it.arguments for it in objects_of(policies, Queue)}
    bindings = listed("bindings", VHOST, columns=["source", "routing_key", "destination"])
    assert {Binding(*it) for it in bindings if it[0]} == set(objects_of(policies, Binding))
    assert vhost.names("policies") == {it.name for it in objects_of(policies, BrokerPolicy)}
    permissions = listed("vhosts", VHOST, "permissions", columns=["write", "read"])
    assert set(permissions) - {(".*", ".*")} == {
        (it.write, it.read) for it in objects_of(policies, Permissions)
    }


class Watch:
    """When each resource of one kind was first shown as Ready, and first with dead letters."""

    def __init__(self, kubectl, api_version, plural):
        path = f"/apis/{api_version}/namespaces/{NAMESPACE}/{plural}?watch=true&resourceVersion=0"
        command = [kubectl.program, f"--kubeconfig={kubectl.kubeconfig}", "get", f"--raw={path}"]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self._reader = threading.Thread(target=self._read)
        self.ready_at, self.dead_letters_at = {}, {}

    def __enter__(self):
        self._reader.start()
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()
            self._reader.join()

    def _read(self):
        for line in self._process.stdout:
            resource, now = json.loads(line)["object"], time.monotonic()
            assert resource["kind"] != "Status", resource
            name, status = resource["metadata"]["name"], resource.get("status", {})
            if any((it["type"], it["status"]) == ("Ready", "True") for it in status.get("conditions", [])):
                self.ready_at.setdefault(name, now)
            if status.get("deadLetters"):
                self.dead_letters_at.setdefault(name, now)

    def wait(self, times, names):
        """Return when the last of `names` came into `times`, one of our two dicts."""
        wanted = set(names)
        eventually(lambda: wanted <= times.keys() or not self._reader.is_alive(), LONGEST_WAIT_SECONDS)
        assert wanted <= times.keys(), "The watch has ended"
        return max(times[name] for name in wanted)


class Fleet(ABC):
    """`broker` is the server. What is opened on `running` is closed with the fleet."""

    def __init__(self, team, broker, running):
        self.team = team
        self.sandbox = team.sandbox
        self.kubectl = team.kubectl
        self.broker = broker
        self.watch = running.enter_context(Watch(self.kubectl, API_VERSION, "poisonpolicies"))
        self.policies = []

    @abstractmethod
    def check_broker(self):
        """It has exactly what the policies stand for."""

    @abstractmethod
    def prepare_to_idle(self):
        """From now on at the latest, `write_flags` covers all that the operator asks of the broker."""

    @abstractmethod
    def write_flags(self):
        """For each request so far, whether it is a write."""

    @abstractmethod
    def dead_letter(self, name):
        """Return once the broker has confirmed one for this policy."""

    def wait_for_crds(self):
        """The API server holds back each new resource for 2 s while its CRD is under 5 s old."""
        self.kubectl("wait", "--for=condition=Established", "crds", "--all", "--timeout=120s")
        newest = max(
            datetime.fromisoformat(condition["lastTransitionTime"]).timestamp()
            for crd in self.kubectl.get("crds")["items"]
            for condition in crd["status"]["conditions"]
        )
        eventually(lambda: time.time() > newest + 6)

    def apply(self, resources):
        """Server-side, one request for each. For a List, kubectl would first fetch all schemas."""
        self.kubectl("apply", "--server-side", "--filename=-", stdin="\n".join(map(json.dumps, resources)))

    def seconds_to_ready(self, policies):
        """From starting kubectl until a watch has shown each as Ready."""
        began = time.monotonic()
        self.apply(policies)
        self.policies += policies
        return self.watch.wait(self.watch.ready_at, (it["metadata"]["name"] for it in policies)) - began

    def check(self):
        self.check_broker()
        secrets = self.kubectl("get", "secrets", "--no-headers").count("poisonpolicy.dev/sidecar")
        assert secrets == sum("consumer" in it["spec"] for it in self.policies)


class RabbitMQFleet(Fleet):
    def __init__(self, folder, running):
        sandbox = running.enter_context(Sandbox(folder, rabbitmq_version=RABBITMQ_VERSION))
        self.vhost = Vhost(sandbox.rabbitmq, VHOST)
        team = Team(sandbox, sandbox.kubectl.in_namespace(NAMESPACE), self.vhost)
        super().__init__(team, sandbox.rabbitmq, running)
        self._proxy = running.enter_context(Proxy(self.broker.management_port, recording=True))
        self.team.wait("rabbitmq", kind="mb")

    def check_broker(self):
        check_declared(self.vhost, self.policies)

    def prepare_to_idle(self):
        url = f"http://{LOOPBACK}:{self._proxy.port}"
        self.kubectl.patch("mb", "rabbitmq", {"spec": {"rabbitmq": {"managementUrl": url}}})
        self.team.wait("rabbitmq", kind="mb")

    def write_flags(self):
        return [method != "GET" for method, _ in self._proxy.requests()]

    def dead_letter(self, name):
        self.vhost.publish(f"{name}.poison", f"{name}.poison.dead")


@contextmanager
def open_fleet(bench, kind=RabbitMQFleet):
    """Every run gets new servers, as a broker that has deleted thousands of queues is not like a new one."""
    with ExitStack() as running:
        fleet = kind(bench.folder / "sandbox", running)
        fleet.wait_for_crds()
        yield fleet
