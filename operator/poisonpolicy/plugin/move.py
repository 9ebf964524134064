"""`replay` and `drop`: count, ask, and follow the action, which stays behind as a record."""

import sys

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from poisonpolicy.plugin.actions import Action, StalledError, look
from poisonpolicy.plugin.cluster import ACTIONS, Cluster, Object
from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.options import Format, Manner, Target
from poisonpolicy.plugin.terminal import counted, err, line, safe, show, show_data

_DONE = {"Replay": "replayed", "Drop": "dropped"}


def run(target: Target, spec: Object, manner: Manner) -> None:
    cluster = Cluster(target)
    if spec["dryRun"] or not manner.yes:
        counting = look(cluster, spec | {"dryRun": True}, manner.timeout)
        count = counting["status"]
        exact = count["examined"] == count["total"] or count["matched"] == spec["limit"]
        if spec["dryRun"] or (exact and not count["matched"]):
            nothing = f"Nothing to {spec['action'].lower()} among {counted(count['total'], 'dead letter')}."
            report(counting, count["message"] if spec["dryRun"] else nothing, manner.output)
            return
        _confirm(cluster, spec, count, exact)
        _check_count_stands(cluster, spec, count)
        # More may die while the user reads the question. The answer was not about those.
        spec = spec | {"deadBy": count["startedAt"]}
        if exact:
            spec = spec | {"limit": count["matched"]}

    action = Action(cluster, spec, manner.timeout)
    if not manner.wait:
        report_creation(action, manner.output)
        return
    try:
        _follow(action, spec)
    except (KeyboardInterrupt, StalledError):
        action.delete()
        done = f"at least {action.status.get('processed', 0):,} {_DONE[spec['action']]}"
        err.print(line(f"Stopped, with {done}. The rest are still dead letters."))
        raise
    report_end(action, manner.output)


def _confirm(cluster: Cluster, spec: Object, count: Object, exact: bool) -> None:
    amount = f"{'' if exact else 'at least '}{count['matched']:,} of {counted(count['total'], 'dead letter')}"
    if not exact:
        err.print(
            line(f"Only the oldest {count['examined']:,} could be counted. The action goes through all.")
        )
    warning = " They cannot be brought back." if spec["action"] == "Drop" else ""
    question = line((f"{spec['action']} {amount}", "bold"), f" of {cluster.place(spec['policy'])}?{warning}")
    ask(question, f"nothing was {_DONE[spec['action']]}")


def ask(question: Text, otherwise: str) -> None:
    err.print(question, "[y/N] ", end="")
    answer = sys.stdin.readline()
    if not sys.stdin.isatty():
        err.print()
    if answer.strip().lower() not in ("y", "yes"):
        raise PluginError(otherwise + ("" if answer else ". --yes skips the question"))


def _check_count_stands(cluster: Cluster, spec: Object, count: Object) -> None:
    """If another action takes the messages that were counted, newer ones would go in their place."""
    for other in cluster.list(ACTIONS):
        its, ended = other["spec"], other["status"].get("finishedAt")
        moves = its["policy"] == spec["policy"] and its["action"] in _DONE and not its.get("dryRun")
        if moves and (ended is None or ended > count["startedAt"]):
            raise PluginError(
                f"nothing was {_DONE[spec['action']]}: DeadLetterAction {other['metadata']['name']} came "
                "after the count, which may no longer hold. Run the command again"
            )


def _follow(action: Action, spec: Object) -> None:
    description = TextColumn("{task.description}", markup=False)
    parts = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), description
    with Progress(*parts, console=err, transient=True, disable=not err.is_terminal) as progress:
        bar, said = progress.add_task("", total=None), None
        for status in action.follow():
            message = status.get("message")
            if message and message != said and not err.is_terminal:
                err.print(line(said := message))
            if (total := status.get("total")) is None:
                progress.update(bar, description=safe(message or "Starting"))
                continue
            text = message or f"{status['processed']:,} {_DONE[spec['action']]}. Ctrl-C stops it."
            # The limit may end it long before the queue does, unless the queue is being rotated.
            if spec["limit"] and spec["limit"] <= total and not status["cursor"]["rotating"]:
                progress.update(
                    bar, total=spec["limit"], completed=status["processed"], description=safe(text)
                )
            else:
                done = status["examined"] - (status["matched"] - status["processed"])
                progress.update(bar, total=total, completed=done, description=safe(text))


def report_creation(action: Action, output: Format | None) -> None:
    report(action.resource, f"deadletteraction.poisonpolicy.dev/{action.name} created", output)


def report_end(action: Action, output: Format | None) -> None:
    if output or action.status["phase"] == "Succeeded":
        report(action.resource, action.status["message"], output)
    action.check()


def report(resource: Object, text: str, output: Format | None) -> None:
    if output:
        resource["metadata"].pop("managedFields", None)
        show_data(resource, output)
    else:
        show([line(text)])
