"""The `poisonpolicy` command.

Each subcommand's program is imported only when it is named, so the sidecar carries nothing of the others.
A program's `command` module has `add_arguments(parser)` and `run(arguments) -> exit code`.
"""

import argparse
import sys
from importlib import import_module

from poisonpolicy import __version__

_COMMANDS = {
    "operator": ("manager.command", "Run the controllers and the webhook."),
    "sidecar": ("sidecar.command", "Feed an app from the queues of its policies."),
    "drain": ("sidecar.drain", "Stop the intake of the sidecar in this pod (its preStop hook)."),
    "sandbox": ("sandbox.command", "Run Kubernetes, RabbitMQ and the operator on loopback."),
    "demo": ("sandbox.demo.command", "Show the whole story on a sandbox."),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="poisonpolicy", description="Queue topology and poison messages, for Kubernetes."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        subcommand = subcommands.add_parser(name, help=summary, description=summary)
        if sys.argv[1:2] == [name]:
            program = import_module(f"poisonpolicy.{module}")
            program.add_arguments(subcommand)
            subcommand.set_defaults(run=program.run)
    arguments = parser.parse_args()
    return int(arguments.run(arguments))
