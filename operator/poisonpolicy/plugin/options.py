"""The flags that several verbs share."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from enum import StrEnum
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

# The sidecar's, the broker's, and that of a message which says nothing of its death.
REASONS = ("rejected", "retries-exhausted", "crashed", "delivery_limit", "expired", "maxlen", "unknown")


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


def policy_names(context: Context, incomplete: str) -> list[str]:
    from poisonpolicy.plugin.completion import policy_names

    target = Target(*map(context.params.get, ("namespace", "context", "kubeconfig")))
    return [name for name in policy_names(target) if name.startswith(incomplete)]


Policy = Annotated[str, Argument(metavar="POLICY", help="The PoisonPolicy.", autocompletion=policy_names)]
Output = Annotated[Format | None, Option("--output", "-o", help="Print data instead of text.")]
Timeout = Annotated[
    str, Option(metavar="DURATION", help="The wait for a reading to end, or a change to begin.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Only count them.")]
Files = Annotated[
    list[str],
    Option("--filename", "-f", metavar="PATH", help="A file, a folder, or - for stdin. Repeatable."),
]
Recursive = Annotated[bool, Option("--recursive/--no-recursive", "-R", help="Read subfolders too.")]


@dataclass(frozen=True, slots=True)
class Target:
    """Which cluster and namespace. What is None comes from the kubeconfig."""

    namespace: Annotated[
        str | None, Option("--namespace", "-n", metavar="NAME", help="By default, that of the context.")
    ] = None
    context: Annotated[str | None, Option(metavar="NAME", help="The kubeconfig's context.")] = None
    kubeconfig: Annotated[
        Path | None, Option(metavar="FILE", help="By default $KUBECONFIG, or ~/.kube/config.")
    ] = None


@dataclass(frozen=True, slots=True)
class Criteria:
    """Which dead letters, as typed."""

    ids: Annotated[list[str] | None, Option("--id", metavar="ID", help="Only this message. Repeatable.")] = (
        None
    )
    causes: Annotated[
        list[str] | None, Option("--cause", metavar="CODE", help="Only this group of `why`. Repeatable.")
    ] = None
    reasons: Annotated[
        list[str] | None,
        Option("--reason", metavar="REASON", help=f"{', '.join(REASONS[:-1])} or {REASONS[-1]}. Repeatable."),
    ] = None
    error: Annotated[
        str | None, Option(metavar="TEXT", help="Only if the error contains this, in any case.")
    ] = None
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only if it died since then: 90m, 2d or 2026-05-04T03:00Z.")
    ] = None
    until: Annotated[str | None, Option(metavar="TIME", help="Only if it died before then.")] = None
    routing_key: Annotated[
        str | None,
        Option(metavar="KEY", help="Only this routing key, or Kafka key. * and # work as in a binding."),
    ] = None
    headers: Annotated[
        list[str] | None,
        Option("--header", metavar="NAME[=VALUE]", help="Only with this header. Repeatable."),
    ] = None


@dataclass(frozen=True, slots=True)
class Manner:
    """How to go about an action that changes something."""

    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False
    wait: Annotated[bool, Option(help="Follow the action to its end.")] = True
    timeout: Timeout = "1m"
    output: Output = None


def with_groups(verb: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of flags. Here a parameter whose type is a dataclass stands for its fields."""
    own = signature(verb).parameters
    kinds: dict[str, Any] = {name: it.annotation for name, it in own.items() if is_dataclass(it.annotation)}
    groups = {name: signature(kind).parameters for name, kind in kinds.items()}

    @wraps(verb)
    def flat(**given: Any) -> None:
        for name, members in groups.items():
            given[name] = kinds[name](**{member: given.pop(member) for member in members})
        verb(**given)

    flags = (each for name, it in own.items() for each in groups.get(name, {name: it}).values())
    flat.__signature__ = Signature([it.replace(kind=Parameter.KEYWORD_ONLY) for it in flags])  # type: ignore[attr-defined]
    return flat
