"""When a new policy can be planned without listing the whole virtual host.

If none of its queues and not its private exchange exist, then neither do any bindings of theirs. So a look
that finds just that, and has all claims and broker policies, gives the plan that a full look would.
"""

from collections import Counter
from collections.abc import Sequence

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.topology.desired import desired
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.observed import Named, Observed
from poisonpolicy.topology.users import Users


def stand_alone(new: Sequence[PoisonPolicy], everyone: Sequence[PoisonPolicy]) -> bool:
    """No other policy wants their queues, and they send no copies, whose routes only a full look shows."""
    wanted = Counter(name for it in everyone for name in (it.queue, it.dead_letter_queue))
    return all(
        wanted[it.queue] == wanted[it.dead_letter_queue] == 1 and not it.spec.dead_letter.exchange
        for it in new
    )


def names_of(new: Sequence[PoisonPolicy], users: Users) -> Named:
    wanted = [desired(policy) for policy in new]
    return Named(
        queues={q.declaration.name for it in wanted for q in (it.work, it.dead_letters, *it.private_queues)},
        exchanges={exchange.name for it in wanted for exchange in it.exchanges},
        users={users.name(it.metadata.namespace, it.metadata.name) for it in new},
    )


def are_unknown(new: Sequence[PoisonPolicy], observed: Observed) -> bool:
    """Whether a look at `names_of` them found nothing of theirs, or of an earlier policy's of their names."""
    return not (observed.queues or observed.users) and not any(
        Names(it.queue).exchange in observed.exchanges
        or observed.claims_on(it.queue)
        or observed.claims_on(it.dead_letter_queue)
        for it in new
    )
