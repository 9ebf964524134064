"""Events: few, and each also a line in the log."""

import logging
from typing import Any

from poisonpolicy.api.status import Reason
from poisonpolicy.kube.client import Kube, KubernetesError
from poisonpolicy.kube.store import Stored

log = logging.getLogger(__name__)


async def warn(kube: Kube, item: Stored[Any], reason: Reason, message: str) -> None:
    log.warning("%s %s: %s", reason, "/".join(item.key), message)
    try:
        await kube.warn(item.reference, reason, message)
    except KubernetesError as error:
        log.warning("%s", error)
