"""Creating a DeadLetterAction and following it."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from poisonpolicy.api.sealing import OneTimeKey
from poisonpolicy.plugin.cluster import (
    ACTIONS,
    API_VERSION,
    POLICIES,
    Cluster,
    NotFoundError,
    Object,
    UnreachableError,
)
from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.selection import seconds_of
from poisonpolicy.plugin.terminal import err, line

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.03, 0.4


class StalledError(PluginError):
    """The operator did not get to the action in time."""


class Action:
    def __init__(self, cluster: Cluster, spec: Object, timeout: str) -> None:
        self._cluster = cluster
        self._timeout = timeout
        self._patience = seconds_of(timeout, "--timeout")
        # A mistyped name is better refused here than waited for by the operator.
        cluster.get(POLICIES, spec["policy"])
        purpose = (
            "why" if spec.get("summarize") else "count" if spec.get("dryRun") else spec["action"].lower()
        )
        prefix = f"{spec['policy'][:40].rstrip('.-')}-{purpose}-"
        body = {
            "apiVersion": API_VERSION,
            "kind": "DeadLetterAction",
            "metadata": {"generateName": prefix},
            "spec": {name: value for name, value in spec.items() if value is not None},
        }
        doubt = (
            "The action may have been created all the same, and would then run. "
            f"Before you try again, look for {prefix}* in kubectl get dla -n {cluster.namespace}"
        )
        try:
            self.resource = cluster.create(ACTIONS, body)
        except UnreachableError as error:
            raise PluginError(f"{error}. {doubt}") from None
        except KeyboardInterrupt:
            err.print(line(doubt))
            raise
        self.name: str = self.resource["metadata"]["name"]

    @property
    def status(self) -> Object:
        return dict(self.resource["status"])

    def follow(self) -> Iterator[Object]:
        """Yield its status until it has finished. A replay or drop that has begun may take any time."""
        gc.enable()
        wait, begun, active_at = _FIRST_POLL_SECONDS, False, time.monotonic()
        while True:
            time.sleep(wait)
            wait = min(1.2 * wait, _LONGEST_POLL_SECONDS)
            try:
                self.resource = self._cluster.get(ACTIONS, self.name)
            except NotFoundError:
                raise PluginError(f"DeadLetterAction {self.name} was deleted while it ran") from None
            except PluginError as error:
                if isinstance(error, UnreachableError) and time.monotonic() - active_at <= self._patience:
                    continue
                raise PluginError(f"{error}. DeadLetterAction {self.name} may still be running") from None
            status = self.status
            if status["phase"] in ("Succeeded", "Failed"):
                return
            yield status
            begun = begun or "cursor" in status
            if begun:
                active_at = time.monotonic()
            elif time.monotonic() - active_at > self._patience:
                idle = "It is still reading." if status["phase"] == "Running" else "Is the operator running?"
                raise StalledError(
                    f"gave up after {self._timeout} (--timeout). {status.get('message', idle)}"
                )

    def check(self) -> None:
        if self.status["phase"] == "Failed":
            raise PluginError(self.status["message"])

    def delete(self) -> None:
        self._cluster.delete(ACTIONS, self.name)


def look(cluster: Cluster, spec: Object, timeout: str) -> Object:
    """Carry out an action that changes nothing, and return it as it ended. It is deleted either way."""
    action = Action(cluster, spec, timeout)
    with _deleting(action), err.status("Asking the operator") as spinner:
        for status in action.follow():
            spinner.update(
                line(status.get("message", "Counting" if spec.get("dryRun") else "Reading the dead letters"))
            )
    action.check()
    return action.resource


def peek(cluster: Cluster, spec: Object, timeout: str) -> Object:
    key = OneTimeKey()
    finished = look(cluster, spec | {"action": "Peek", "publicKey": key.public}, timeout)
    if "result" not in finished["status"]:
        raise PluginError("the result has expired: it is kept for five minutes. Run the command again")
    return {"policy": spec["policy"], "namespace": cluster.namespace} | key.unseal(
        finished["status"]["result"]
    )


def cap_notice(result: Object) -> str:
    return (
        f"Only the oldest {result['examined']:,} of {result['total']:,} were read, which is as many as one "
        "reading takes. A replay or drop goes through them all."
    )


@contextmanager
def _deleting(action: Action) -> Iterator[None]:
    try:
        yield
    finally:
        # It must not hide the result, or the error that brought us here.
        with suppress(PluginError):
            action.delete()
