"""The demo's second half: from three dead letters to none, with the plugin."""

from collections.abc import Callable

from poisonpolicy.sandbox.demo.shop import POLICY
from poisonpolicy.sandbox.demo.stage import Stage
from poisonpolicy.sandbox.kubectl import Object
from poisonpolicy.sandbox.local_pod import LocalPod

_FIXED = ("order-30", "order-40")


def ask_why(stage: Stage) -> None:
    stage.poison("why", POLICY)
    stage.poison("peek", POLICY, "--reason", "crashed")


def fix_app(stage: Stage) -> None:
    kubectl = stage.sandbox.kubectl

    def new_pods() -> list[Object]:
        return [pod for pod in kubectl.get("pods")["items"] if "env" in pod["spec"]["containers"][0]]

    stage.say("Two of the three are the app's fault. Release 2 knows Swiss francs, and survives the coupon.")
    stage.kubectl("set", "env", "deployment/checkout", "--containers=app", "RELEASE=2")
    stage.wait_for("the new pod", new_pods)
    stage.pod.stop()
    stage.pod = stage.cleanup.enter_context(LocalPod(kubectl, new_pods()[0], stage.sandbox.state / "pod-2"))


def replay(stage: Stage) -> None:
    stage.poison("replay", POLICY, "--reason", "retries-exhausted", "--reason", "crashed", "--yes")
    stage.wait_for("the replayed orders", lambda: all("200" in stage.calls()[order] for order in _FIXED))
    stage.table(("ORDER", "REPLIES"), ((order, ", ".join(it)) for order, it in sorted(stage.calls().items())))
    stage.say("No release will sell a quantity of -1, so that order goes.")
    stage.poison("drop", POLICY, "--id", "order-20", "--yes")
    stage.wait_for(
        "the count to reach 0",
        lambda: stage.sandbox.kubectl.get("poisonpolicy", POLICY)["status"].get("deadLetters") == 0,
    )
    stage.poison("status")


STEPS: list[tuple[str, Callable[[Stage], None]]] = [
    ("Ask why", ask_why),
    ("Fix the app", fix_app),
    ("Replay", replay),
]
