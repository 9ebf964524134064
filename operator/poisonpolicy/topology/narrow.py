"""When a policy can be planned without listing the whole virtual host.

A narrow look has all claims and broker policies, the named objects, the queues that a private exchange leads
to, and every route into all of those. That gives the plan that a full look would, unless the policy has a
private queue that is neither named nor bound, or its names are someone else's too.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.topology.desired import desired
from poisonpolicy.topology.names import Names
from poisonpolicy.topology.observed import Named, Observed
from poisonpolicy.topology.tenancy import is_on_record
from poisonpolicy.topology.users import Users


def stand_alone(few: Sequence[PoisonPolicy], everyone: Sequence[PoisonPolicy]) -> bool:
    """No other policy wants their queues."""
    wanted = Counter(name for it in everyone for name in (it.queue, it.dead_letter_queue))
    return all(wanted[it.queue] == wanted[it.dead_letter_queue] == 1 for it in few)


def names_of(few: Sequence[PoisonPolicy], users: Users, seen_before: Iterable[str]) -> Named:
    """`seen_before` are their private queues in earlier looks."""
    wanted = [desired(policy) for policy in few]
    queues = {q.declaration.name for it in wanted for q in (it.work, it.dead_letters, *it.private_queues)}
    return Named(
        queues={*queues, *seen_before},
        exchanges={exchange.name for it in wanted for exchange in it.exchanges},
        private_exchanges={Names(it.queue).exchange for it in few},
        users={users.name(it.metadata.namespace, it.metadata.name) for it in few},
    )


def shows_all(
    policy: PoisonPolicy, observed: Observed, users: Users, seen_before: Collection[str] | None
) -> bool:
    """Whether a look at `names_of` it will do. `seen_before` is None if it has had no look yet."""
    claims = {
        it.queue for name in (policy.queue, policy.dead_letter_queue) for it in observed.claims_on(name)
    }
    if claims:
        return seen_before is not None and claims == {policy.queue} and is_on_record(policy, observed)
    # With any trace of an earlier policy, there may be private queues whose names we cannot guess.
    return not (
        Names(policy.queue).exchange in observed.exchanges
        or observed.private_queues[policy.queue]
        or observed.policies_of[policy.queue]
        or users.name(policy.metadata.namespace, policy.metadata.name) in (observed.users or {})
    )
