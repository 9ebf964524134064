"""The demo's steps, in order. Every figure that they print was read from the running system."""

import json
from collections.abc import Callable

import pika

from poisonpolicy.sandbox.demo import shop, triage
from poisonpolicy.sandbox.demo.stage import Stage
from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.local_pod import LocalPod
from poisonpolicy.sandbox.process import free_port

_POISON = {order.id for order in shop.ORDERS if order.poison}
_HEALTHY = {order.id for order in shop.ORDERS} - _POISON


def apply_policy(stage: Stage) -> None:
    stage.kubectl("apply", "-f", "-", stdin=shop.policy(stage.app_port))
    stage.kubectl("wait", "--for=condition=Ready", f"poisonpolicy/{shop.POLICY}", "--timeout=90s")
    stage.say("RabbitMQ had no queues a moment ago. Now it has:")
    queues = json.loads(stage.sandbox.rabbitmq.ctl("list_queues", "name", "type", "--formatter=json"))
    stage.table(("QUEUE", "TYPE"), sorted((queue["name"], queue["type"]) for queue in queues))


def deploy_app(stage: Stage) -> None:
    kubectl = stage.sandbox.kubectl
    stage.kubectl("apply", "-f", "-", stdin=shop.deployment(stage.app_port, free_port()))
    stage.wait_for("the Deployment's pod", lambda: kubectl.get("pods")["items"])
    columns = "NAME:.metadata.name,APP:.spec.containers[*].name,SIDECAR:.spec.initContainers[*].name"
    stage.kubectl("get", "pods", "-o", f"custom-columns={columns}")
    stage.say(
        "The webhook added the sidecar. This sandbox has no kubelet, so the demo runs the pod's two commands "
        "as local processes, with the policy's Secret as files, and restarts them as a kubelet would."
    )
    [pod] = kubectl.get("pods")["items"]
    stage.pod = stage.cleanup.enter_context(LocalPod(kubectl, pod, stage.sandbox.state / "pod"))


def send_orders(stage: Stage) -> None:
    with stage.channel() as channel:
        confirmed: set[int] = set()
        channel.confirm_delivery(lambda frame: confirmed.add(frame.method.delivery_tag))
        for order in shop.ORDERS:
            properties = pika.BasicProperties("application/json", message_id=order.id, delivery_mode=2)
            channel.basic_publish(shop.EXCHANGE, shop.ROUTING_KEY, json.dumps(order.body), properties, True)
        stage.wait_for("the broker to confirm the orders", lambda: len(shop.ORDERS) in confirmed)
    stage.say(f"Published {len(shop.ORDERS)} orders. The sidecar posts each to the app, which replied:")
    stage.wait_for(
        "every order to be paid or dead-lettered",
        lambda: _paid(stage) >= _HEALTHY and _status(stage).get("deadLetters") == len(_POISON),
    )
    calls = stage.calls()
    plain = [order for order in shop.ORDERS if not order.story]
    stage.table(
        ("ORDER", "WHICH", "REPLIES"),
        [
            (f"{len(plain)} orders", "are good", ", ".join(sorted({r for o in plain for r in calls[o.id]}))),
            *((order.id, order.story, ", ".join(calls[order.id])) for order in shop.ORDERS if order.story),
        ],
    )
    stage.say(
        f"The app died {stage.pod.restarts['app']} times. Orders in flight at a crash are only suspects: "
        "each runs again alone, and only a crash alone counts against it."
    )


def show_dead_letters(stage: Stage) -> None:
    stage.kubectl("get", "poisonpolicies")
    stage.say("A dead letter shows within seconds. The other counts can be half a minute behind.")
    queue = str(_status(stage)["deadLetterQueue"])
    letters: dict[str, dict[str, object]] = {}
    # Nothing is acknowledged, so they all go back to the queue when the channel closes.
    with stage.channel() as channel:
        while True:
            _, properties, body = channel.basic_get(queue)
            if properties is None or body is None:
                break
            letters[json.loads(body)["id"]] = properties.headers or {}
    stage.say(f"The dead letters wait in {queue}, bodies intact, with the cause in their headers:")
    fields = ("reason", "attempts", "crashes", "error")
    stage.table(
        ("ORDER", *map(str.upper, fields)),
        (
            (order, *(str(headers.get(f"x-poison-{name}", "")) for name in fields))
            for order, headers in sorted(letters.items())
        ),
    )
    if letters.keys() != _POISON:
        raise SandboxError(f"The dead letters should have been {', '.join(sorted(_POISON))}.")
    stage.say(
        f"{len(_paid(stage))} paid + {len(letters)} dead-lettered = {len(shop.ORDERS)} published. "
        "None was lost, and no healthy order was condemned."
    )


def _paid(stage: Stage) -> set[str]:
    return {order for order, outcomes in stage.calls().items() if "200" in outcomes}


def _status(stage: Stage) -> dict[str, object]:
    return dict(stage.sandbox.kubectl.get("poisonpolicy", shop.POLICY)["status"])


STEPS: list[tuple[str, Callable[[Stage], None]]] = [
    ("Apply a policy, get its queues", apply_policy),
    ("Deploy an app, get a sidecar", deploy_app),
    ("Send good, flaky and poison orders", send_orders),
    ("See the dead letters", show_dead_letters),
    *triage.STEPS,
]
