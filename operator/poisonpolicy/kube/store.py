"""Our copy of one kind of resource, fed by a watch and corrected by listing."""

import asyncio
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from poisonpolicy.api.model import API_VERSION, Model
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.kube.client import Kube, Object

M = TypeVar("M", bound=Model)

# Namespace and name.
Key = tuple[str, str]

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Stored(Generic[M]):
    """One version of a resource."""

    def __init__(self, kind: type[M], body: Object) -> None:
        metadata = body["metadata"]
        self._kind = kind
        self.key: Key = (metadata["namespace"], metadata["name"])
        self.uid: str = metadata["uid"]
        self.generation: int = metadata["generation"]
        self.version = int(metadata["resourceVersion"])
        self.created: str = metadata["creationTimestamp"]
        self.deleting = "deletionTimestamp" in metadata
        self.finalizers: list[str] = metadata.get("finalizers", [])
        self.spec: Object = body.get("spec", {})
        self.status: Object = body.get("status", {})
        # What the user wrote, before `kubectl apply` stripped its nulls.
        self.last_applied: str | None = metadata.get("annotations", {}).get(_LAST_APPLIED)

    @property
    def revision(self) -> tuple[Any, ...]:
        """Changes when there is something to reconcile, and not when only status does."""
        return self.uid, self.generation, self.deleting, self.finalizers

    @property
    def reference(self) -> Object:
        namespace, name = self.key
        kind = self._kind.__name__
        return {
            "apiVersion": API_VERSION,
            "kind": kind,
            "namespace": namespace,
            "name": name,
            "uid": self.uid,
        }

    @cached_property
    def model(self) -> M:
        """Raises NotReadyError for a spec that got past a CRD of another version."""
        metadata = {"namespace": self.key[0], "name": self.key[1], "uid": self.uid}
        try:
            return self._kind.model_validate({"metadata": metadata, "spec": self.spec})
        except ValidationError as error:
            first = error.errors()[0]
            raise NotReadyError(
                Reason.INVALID_SPEC,
                f"{self._kind.__name__} {'/'.join(self.key)} is not valid at "
                f"{'.'.join(map(str, first['loc']))}: {first['msg']}. Correct it, and check that the CRDs "
                "and the operator are of one release.",
            ) from error


class Store(Generic[M]):
    def __init__(self, kube: Kube, kind: type[M], plural: str, changed: asyncio.Event) -> None:
        self.plural = plural
        self._kube = kube
        self._kind = kind
        self._changed = changed
        self._items: dict[Key, Stored[M]] = {}
        self._heard_of: set[Key] = set()

    def __iter__(self) -> Iterator[Stored[M]]:
        return iter(list(self._items.values()))

    def get(self, key: Key) -> Stored[M] | None:
        return self._items.get(key)

    def hear(self, body: Object, *, deleted: bool) -> None:
        """Take in an event of the watch."""
        new = Stored(self._kind, body)
        self._heard_of.add(new.key)
        if not deleted:
            self._keep(new)
        elif (old := self._items.get(new.key)) and old.version <= new.version:
            self._forget(new.key)

    async def relist(self) -> None:
        """Catch up. After a gap in its watch, kopf never reports what was deleted in that gap."""
        self._heard_of = set()
        listed = [Stored(self._kind, body) for body in await self._kube.list(self.plural)]
        # What the watch has reported since the list began may be newer than the list.
        for item in listed:
            if item.key not in self._heard_of:
                self._keep(item)
        for key in self._items.keys() - {item.key for item in listed} - self._heard_of:
            self._forget(key)

    async def patch_status(self, item: Stored[M], status: Object) -> None:
        absent = dict.fromkeys(item.status.keys() - status.keys())
        patch = {"metadata": {"uid": item.uid}, "status": absent | status}
        self._update(await self._kube.patch(self.plural, *item.key, patch, status=True))

    async def set_finalizers(self, item: Stored[M], finalizers: list[str]) -> None:
        patch = {"metadata": {"resourceVersion": str(item.version), "finalizers": finalizers}}
        self._update(await self._kube.patch(self.plural, *item.key, patch))

    def _update(self, body: Object) -> None:
        """Take in the reply to our own write, so that we do not repeat it while the watch catches up."""
        new = Stored(self._kind, body)
        if new.key in self._items:
            self._keep(new)

    def _keep(self, new: Stored[M]) -> None:
        old = self._items.get(new.key)
        if old is None or new.version > old.version:
            self._items[new.key] = new
            if old is None or new.revision != old.revision:
                self._changed.set()
            elif "model" in vars(old):
                # Only status has changed, so the spec need not be parsed, and held, a second time.
                new.model = old.model

    def _forget(self, key: Key) -> None:
        del self._items[key]
        self._changed.set()
