"""Which of its named namespaces a limited install can work in.

Deleting a namespace deletes our Role in it. That must not hold up the other namespaces.
"""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from poisonpolicy.api.crd import POLICIES
from poisonpolicy.kube.client import Kube, KubernetesError

_CHECK_SECONDS = 10

log = logging.getLogger(__name__)


async def next_scope(kube: Kube, named: Sequence[str], current: Sequence[str]) -> list[str]:
    """Wait until the namespaces that we may read are no longer `current`, and return them."""
    refused_before: set[str] = set()
    while True:
        with suppress(KubernetesError):
            refused = {name for name in named if not await kube.may_list(POLICIES, name)}
            # One refusal is not enough: an API server that has just started may not know our Role yet.
            closed = {name for name in refused if name in refused_before or name not in current}
            scope = [name for name in named if name not in closed]
            if scope != list(current):
                for name in sorted(closed):
                    log.warning("Leaving out the namespace %s until the operator's Role is in it", name)
                return scope
            refused_before = refused
        await asyncio.sleep(_CHECK_SECONDS)
