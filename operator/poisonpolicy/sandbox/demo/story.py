"""The demo's steps, in order. Every figure that they print was read from the running system."""

import json
from collections.abc import Callable

from poisonpolicy.sandbox.demo import shop, triage
from poisonpolicy.sandbox.demo.stage import Stage
from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.local_pod import LocalPod
from poisonpolicy.sandbox.process import free_port

_POISON = {order.id for order in shop.ORDERS if order.poison}
_HEALTHY = {order.id for order in shop.ORDERS} - _POISON


def apply_policy(stage: Stage) -> None:
    stage.kubectl("apply", "-f", "-", stdin=stage.broker.policy(stage.app_port))
    stage.kubectl("wait", "--for=condition=Ready", f"poisonpolicy/{shop.POLICY}", "--timeout=90s")
    stage.say(f"{stage.broker.name} had no {stage.broker.places} a moment ago. Now it has:")
    stage.table(*stage.broker.topology(stage.sandbox))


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
    stage.broker.publish(stage.sandbox, shop.ORDERS)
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
    letters = {json.loads(body)["id"]: headers for body, headers in stage.broker.read(stage.sandbox, queue)}
    stage.say(f"The dead letters wait in {queue}, bodies intact, with the cause in their headers:")
    fields = ("reason", "attempts", "crashes", "error")
    stage.table(
        ("ORDER", *map(str.upper, fields)),
        (
            (order, *(headers.get(f"x-poison-{name}", "") for name in fields))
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
    ("Apply a policy, get its {places}", apply_policy),
    ("Deploy an app, get a sidecar", deploy_app),
    ("Send good, flaky and poison orders", send_orders),
    ("See the dead letters", show_dead_letters),
    *triage.STEPS,
]
