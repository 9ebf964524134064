"""Where the broker would route a message, to find dead letters that would be lost, doubled or looped."""

from collections.abc import Iterable, Mapping

from poisonpolicy.topology.objects import Binding, Exchange
from poisonpolicy.topology.observed import Observed


def reaches(
    exchange: str,
    key: str | None,
    queue: str,
    observed: Observed,
    exchanges: Mapping[str, Exchange],
    bindings: Iterable[Binding],
) -> bool:
    """Whether a message for `exchange` would land in `queue`. A key of None asks about every key.

    `bindings` are those of the queue, and `exchanges` those that may not exist yet.
    """
    if exchange == "":
        return key == queue
    pending, seen = list(bindings), set()
    while pending:
        binding = pending.pop()
        source = observed.exchanges.get(binding.source) or exchanges.get(binding.source)
        if binding.source in seen or source is None or not _takes(source.type, binding.key, key):
            continue
        if binding.source == exchange:
            return True
        seen.add(binding.source)
        pending += [it for it in observed.bindings_to[None] if it.destination == binding.source]
    return False


def _takes(kind: str, pattern: str, key: str | None) -> bool:
    match kind:
        case "fanout":
            return True
        case "direct":
            return pattern == key
        case "topic":
            return pattern == "#" if key is None else topic_matches(pattern, key)
    return False


def topic_matches(pattern: str, key: str) -> bool:
    words = key.split(".") if key else []
    # How many of the key's words the pattern so far can have used up.
    used = {0}
    for part in pattern.split(".") if pattern else []:
        if part == "#":
            used = set(range(min(used), len(words) + 1)) if used else used
        else:
            used = {count + 1 for count in used if count < len(words) and part in ("*", words[count])}
    return len(words) in used
