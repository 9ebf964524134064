"""A sandbox to fill with policies, and what they stand for on the broker."""

import json
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime

from poisonpolicy.api.model import API_VERSION
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.sandbox.sandbox import Sandbox
from poisonpolicy.topology.objects import Binding, BrokerPolicy, Exchange, Permissions, Queue
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.planner import plan
from poisonpolicy.topology.users import Users
from tests.support.management import Vhost
from tests.support.policies import Team, policy
from tests.support.programs import RABBITMQ_VERSION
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
    """Each resource of one kind as the API server last showed it, and when it first showed a state."""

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


class Fleet:
    def __init__(self, sandbox, watch):
        self.sandbox = sandbox
        self.kubectl = sandbox.kubectl.in_namespace(NAMESPACE)
        self.vhost = Vhost(sandbox.rabbitmq, VHOST)
        self.team = Team(sandbox, self.kubectl, self.vhost)
        self.watch = watch
        self.policies = []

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
        """Server-side, which takes one request for each."""
        listed = {"apiVersion": "v1", "kind": "List", "items": resources}
        self.kubectl("apply", "--server-side", "--filename=-", stdin=json.dumps(listed))

    def seconds_to_ready(self, policies):
        """From starting kubectl until a watch has shown each as Ready."""
        began = time.monotonic()
        self.apply(policies)
        self.policies += policies
        return self.watch.wait(self.watch.ready_at, (it["metadata"]["name"] for it in policies)) - began

    def check(self):
        check_declared(self.vhost, self.policies)
        secrets = self.kubectl("get", "secrets", "--no-headers").count("poisonpolicy.dev/sidecar")
        assert secrets == sum("consumer" in it["spec"] for it in self.policies)


@contextmanager
def open_fleet(bench):
    """Every run gets new servers, as a broker that has deleted thousands of queues is not like a new one."""
    with ExitStack() as running:
        sandbox = running.enter_context(Sandbox(bench.folder / "sandbox", rabbitmq_version=RABBITMQ_VERSION))
        fleet = Fleet(sandbox, running.enter_context(Watch(sandbox.kubectl, API_VERSION, "poisonpolicies")))
        fleet.team.wait("rabbitmq", kind="mb")
        fleet.wait_for_crds()
        yield fleet
