"""What an app means by an HTTP reply."""

import json
import re

from poisonpolicy.api.settings import App, AppProtocol, Meaning

_BUSY = dict.fromkeys((429, 503), Meaning.BUSY)
_DONE = dict.fromkeys(range(200, 300), Meaning.DONE)
_BY_STATUS = {
    AppProtocol.CLOUD_EVENTS: _DONE | _BUSY | dict.fromkeys((400, 413, 415, 422), Meaning.REJECT),
    AppProtocol.DAPR: _DONE | _BUSY | {404: Meaning.REJECT},
}
_BY_DAPR_STATUS = {"": Meaning.DONE, "SUCCESS": Meaning.DONE, "DROP": Meaning.REJECT}
_DAPR_STATUS = re.compile(rb'"status"\s*:\s*"(\w*)"', re.IGNORECASE)


def plainly_done(app: App) -> frozenset[int]:
    """The statuses that mean done whatever the body says."""
    defaults = _BY_STATUS[app.protocol] if app.protocol is AppProtocol.CLOUD_EVENTS else {}
    return frozenset(
        status for status, meant in {**defaults, **app.statuses}.items() if meant is Meaning.DONE
    )


def meaning(app: App, status: int, body: bytes, whole: bool) -> Meaning:
    """`whole` is false where `body` may be only the start of a long reply."""
    if status in app.statuses:
        return app.statuses[status]
    meant = _BY_STATUS[app.protocol].get(status, Meaning.RETRY)
    if meant is Meaning.DONE and app.protocol is AppProtocol.DAPR:
        return _BY_DAPR_STATUS.get(_dapr_status(body, whole), Meaning.RETRY)
    return meant


def _dapr_status(body: bytes, whole: bool) -> str:
    """As Dapr reads it: the first JSON value, the key in any case, and no status where it is not a string."""
    if not body.lstrip().startswith(b"{"):
        return ""
    try:
        reply, _ = json.JSONDecoder().raw_decode(body.decode(errors="replace").lstrip())
    except (ValueError, RecursionError):
        found = None if whole else _DAPR_STATUS.search(body)
        return found[1].decode() if found else ""
    status = {key.lower(): value for key, value in reply.items()}.get("status")
    return status if isinstance(status, str) else ""
