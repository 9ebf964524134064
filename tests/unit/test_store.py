"""The operator's copy of the resources, when the watch and a list disagree."""

import asyncio

import pytest

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.status import NotReadyError
from poisonpolicy.kube.store import Store


def body(name, version, generation=1, **spec):
    metadata = {"namespace": "shop", "name": name, "uid": name, "creationTimestamp": ""}
    return {"metadata": metadata | {"resourceVersion": str(version), "generation": generation}, "spec": spec}


class SlowList:
    """A list whose reply the test hands over, so that events can overtake it."""

    def __init__(self):
        self.asked, self.replies = asyncio.Event(), asyncio.Queue()

    async def list(self, _):
        self.asked.set()
        return await self.replies.get()


async def test_a_list_evicts_what_the_watch_missed_but_undoes_nothing_newer():
    kube = SlowList()
    store = Store(kube, PoisonPolicy, "poisonpolicies", asyncio.Event())
    for name in ("missed", "deleted", "edited"):
        store.hear(body(name, 1), deleted=False)
    listing = asyncio.create_task(store.relist())
    await kube.asked.wait()
    store.hear(body("deleted", 9), deleted=True)
    store.hear(body("edited", 10, generation=2), deleted=False)
    store.hear(body("new", 11), deleted=False)
    kube.replies.put_nowait([body("deleted", 1), body("edited", 1)])
    await listing
    assert {item.key[1]: item.generation for item in store} == {"edited": 2, "new": 1}


def test_a_write_to_status_starts_no_reconcile():
    changed = asyncio.Event()
    store = Store(SlowList(), PoisonPolicy, "poisonpolicies", changed)
    store.hear(body("orders", 1), deleted=False)
    changed.clear()
    store.hear(body("orders", 2) | {"status": {"backlog": 1}}, deleted=False)
    assert (changed.is_set(), store.get(("shop", "orders")).status) == (False, {"backlog": 1})


def test_a_stored_spec_may_have_unknown_fields_but_not_bad_ones():
    store = Store(SlowList(), PoisonPolicy, "poisonpolicies", asyncio.Event())
    store.hear(body("newer", 1, broker={"name": "mq"}, fromALaterRelease=True), deleted=False)
    store.hear(body("bad", 2, broker={"name": "mq"}, maxRetries=-1), deleted=False)
    assert store.get(("shop", "newer")).model.queue == "newer"
    with pytest.raises(NotReadyError, match=r"spec\.maxRetries"):
        _ = store.get(("shop", "bad")).model
