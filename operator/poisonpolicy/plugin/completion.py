"""`kubectl_complete-poison`, which kubectl's own completion calls with the words typed so far."""

import sys

import typer
from typer._completion_classes import BashComplete

from poisonpolicy.plugin.cli import app, verb_first
from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.options import Target

# Directives of Cobra, kubectl's command-line library.
_FILES, _NO_FILES = ":0", ":4"


def policy_names(target: Target) -> list[str]:
    from poisonpolicy.plugin.cluster import POLICIES, Cluster

    try:
        return [item["metadata"]["name"] for item in Cluster(target, seconds=3).list(POLICIES)]
    except PluginError:
        return []


def main() -> None:
    *words, incomplete = sys.argv[1:] or [""]
    if words[-1:] in (["-f"], ["--filename"], ["--kubeconfig"]):
        print(_FILES)
        return
    completer = BashComplete(typer.main.get_command(app), {}, "kubectl poison", "")
    for item in completer.get_completions(verb_first(words), incomplete):
        print(f"{item.value}\t{item.help}" if item.help else item.value)
    print(_NO_FILES)
