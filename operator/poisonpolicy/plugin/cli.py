"""The command line. Each verb's module is imported only when it runs, so that --help answers at once."""

import gc
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Argument, Option

from poisonpolicy.plugin import options as flag
from poisonpolicy.plugin.errors import PluginError, UsageError
from poisonpolicy.plugin.options import Criteria, Manner, Target, with_groups
from poisonpolicy.plugin.selection import filter_of, time_of

_CLUSTER_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")

app = typer.Typer(
    help="Find out why messages were dead-lettered, look at them, and put the right ones back.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


@app.command()
@with_groups
def status(
    *,
    policy: Annotated[
        str | None, Argument(metavar="[POLICY]", help="One PoisonPolicy.", autocompletion=flag.policy_names)
    ] = None,
    all_namespaces: Annotated[bool, Option("--all-namespaces", "-A", help="List every namespace.")] = False,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep it current, until Ctrl-C.")] = False,
    output: flag.Output = None,
    target: Target,
) -> None:
    """List the policies, or draw one with its counts and problems."""
    from poisonpolicy.plugin.status import run

    if policy and all_namespaces:
        raise UsageError("a policy cannot be named with --all-namespaces")
    run(target, policy, all_namespaces, watch, output)


@app.command()
@with_groups
def why(
    *,
    policy: flag.Policy,
    criteria: Criteria,
    timeout: flag.Timeout = "1m",
    output: flag.Output = None,
    target: Target,
) -> None:
    """Group the dead letters by cause."""
    from poisonpolicy.plugin.why import run

    run(target, policy, filter_of(criteria), timeout, output)


@app.command()
@with_groups
def peek(
    *,
    policy: flag.Policy,
    criteria: Criteria,
    limit: Annotated[int, Option(min=1, max=1000, metavar="N", help="The most to show, oldest first.")] = 10,
    full: Annotated[bool, Option("--full", help="Do not shorten long bodies.")] = False,
    timeout: flag.Timeout = "1m",
    output: flag.Output = None,
    target: Target,
) -> None:
    """Show dead letters, and leave them where they are."""
    from poisonpolicy.plugin.peek import run

    run(target, {"policy": policy, "filter": filter_of(criteria), "limit": limit}, full, timeout, output)


def _mover(action: str) -> Callable[..., None]:
    @with_groups
    def verb(
        *,
        policy: flag.Policy,
        criteria: Criteria,
        everything: Annotated[bool, Option("--all", help="Every dead letter, in place of a filter.")] = False,
        limit: Annotated[
            int | None, Option(min=1, metavar="N", help="At most so many, oldest first.")
        ] = None,
        rate: Annotated[int | None, Option(min=1, metavar="N", help="At most so many a second.")] = None,
        dry_run: flag.DryRun = False,
        manner: Manner,
        target: Target,
    ) -> None:
        from poisonpolicy.plugin.move import run

        wanted = filter_of(criteria)
        if everything and wanted:
            raise UsageError("--all cannot be given together with a filter")
        if action == "Drop" and not (everything or wanted):
            raise UsageError("give a filter, or --all to delete every dead letter")
        spec: dict[str, object] = {"policy": policy, "action": action, "filter": wanted, "all": everything}
        spec |= {"limit": limit, "ratePerSecond": rate, "dryRun": dry_run}
        run(target, spec, manner)

    return verb


app.command("replay", help="Give dead letters to the consumer again, with fresh attempts.")(_mover("Replay"))
app.command("drop", help="Delete dead letters for good.")(_mover("Drop"))


@app.command()
@with_groups
def rewind(
    *,
    policy: flag.Policy,
    to: Annotated[str, Option(metavar="TIME", help="How far back: 90m, 2d or 2026-05-04T03:00Z.")],
    dry_run: flag.DryRun = False,
    manner: Manner,
    target: Target,
) -> None:
    """Move a Kafka policy's group back in time, to process records again."""
    from poisonpolicy.plugin.rewind import run

    spec = {"policy": policy, "action": "Rewind", "to": time_of(to, "--to"), "dryRun": dry_run}
    run(target, spec, manner)


@app.command()
def lint(files: flag.Files, recursive: flag.Recursive = True, output: flag.Output = None) -> None:
    """Check manifests as the API server would, with no cluster."""
    from poisonpolicy.plugin.lint import run

    raise typer.Exit(0 if run(files, recursive, output) else 1)


@app.command()
def plan(files: flag.Files, recursive: flag.Recursive = True, output: flag.Output = None) -> None:
    """Show the broker objects that policies stand for, with no cluster."""
    from poisonpolicy.plugin.plan import run

    run(files, recursive, output)


@app.command()
def inject(
    files: flag.Files,
    image: Annotated[
        str | None,
        Option(
            envvar="POISONPOLICY_IMAGE", help="The sidecar's image. By default, the one that installs use."
        ),
    ] = None,
    recursive: flag.Recursive = False,
    output: flag.Output = None,
) -> None:
    """Add the sidecar to manifests, for a cluster with no webhook."""
    from poisonpolicy.plugin.inject import run

    run(files, recursive, image, output)


def verb_first(arguments: list[str]) -> list[str]:
    """kubectl takes its own flags on either side of a verb."""
    at = 0
    while at < len(arguments) and arguments[at].startswith(_CLUSTER_FLAGS):
        at += 2 if arguments[at] in _CLUSTER_FLAGS else 1
    return [*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]]


def main() -> None:
    # A verb keeps what it reads until it exits, so the collector would only walk it, again and again. That
    # makes each policy cost more, the more there are. What polls without end turns it back on.
    gc.disable()
    # For a locale that lacks some of a message's characters.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # As an exception, so that a peek's action is still deleted.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        app(verb_first(sys.argv[1:]), prog_name="kubectl poison")
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except PluginError as error:
        from poisonpolicy.plugin.terminal import safe

        sys.exit(f"error: {safe(str(error), lines=True)}")


if __name__ == "__main__":
    main()
