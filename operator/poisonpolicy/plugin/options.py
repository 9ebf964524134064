"""The flags that several verbs share."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


@dataclass(frozen=True, slots=True)
class Target:
    """Which cluster and namespace. What is None comes from the kubeconfig."""

    namespace: str | None
    context: str | None
    kubeconfig: Path | None


def policy_names(context: Context, incomplete: str) -> list[str]:
    from poisonpolicy.plugin.completion import policy_names

    target = Target(*map(context.params.get, ("namespace", "context", "kubeconfig")))
    return [name for name in policy_names(target) if name.startswith(incomplete)]


Policy = Annotated[str, Argument(metavar="POLICY", help="The PoisonPolicy.", autocompletion=policy_names)]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", help="By default, that of the context.")
]
KubeContext = Annotated[str | None, Option("--context", metavar="NAME", help="The kubeconfig's context.")]
Kubeconfig = Annotated[
    Path | None, Option("--kubeconfig", metavar="FILE", help="By default $KUBECONFIG, or ~/.kube/config.")
]
Output = Annotated[Format | None, Option("--output", "-o", help="Print data instead of text.")]
Timeout = Annotated[str, Option(metavar="DURATION", help="How long to wait for the operator to begin.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only count them.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Wait = Annotated[bool, Option(help="Follow the action to its end.")]

Ids = Annotated[list[str] | None, Option("--id", metavar="ID", help="Only this message. Repeatable.")]
Causes = Annotated[
    list[str] | None, Option("--cause", metavar="CODE", help="Only this group of `why`. Repeatable.")
]
Reasons = Annotated[
    list[str] | None,
    Option(
        "--reason",
        metavar="REASON",
        help="rejected, retries-exhausted, crashed, delivery_limit, expired, maxlen or unknown. Repeatable.",
    ),
]
ErrorText = Annotated[
    str | None, Option("--error", metavar="TEXT", help="Only if the error contains this, in any case.")
]
Since = Annotated[
    str | None, Option(metavar="TIME", help="Only if it died since then: 90m, 2d or 2026-05-04T03:00Z.")
]
Until = Annotated[str | None, Option(metavar="TIME", help="Only if it died before then.")]
RoutingKey = Annotated[
    str | None,
    Option(metavar="KEY", help="Only this routing key, or Kafka key. * and # work as in a binding."),
]
Headers = Annotated[
    list[str] | None, Option("--header", metavar="NAME[=VALUE]", help="Only with this header. Repeatable.")
]

Files = Annotated[
    list[str],
    Option("--filename", "-f", metavar="PATH", help="A file, a folder, or - for stdin. Repeatable."),
]
Recursive = Annotated[bool, Option("--recursive/--no-recursive", "-R", help="Read subfolders too.")]
