"""`poisonpolicy demo`."""

import argparse
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console

from poisonpolicy.sandbox.demo.brokers import Broker, OnKafka, OnRabbitMQ
from poisonpolicy.sandbox.demo.stage import Stage
from poisonpolicy.sandbox.demo.story import STEPS
from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.signals import interrupt_on_signals

_INTERRUPTED = 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kafka", action="store_true", help="tell the story on Kafka instead of RabbitMQ")


def run(arguments: argparse.Namespace) -> int:
    interrupt_on_signals()
    console = Console(highlight=False, width=min(shutil.get_terminal_size((100, 24)).columns, 100))
    directory = Path(tempfile.mkdtemp(prefix="poisonpolicy-demo-"))
    try:
        _play(OnKafka() if arguments.kafka else OnRabbitMQ(), directory, console)
        console.print("Everything is stopped. For a cluster to try things on: poisonpolicy sandbox --dir DIR")
        code = 0
    except KeyboardInterrupt:
        console.print("\nInterrupted. Everything is stopped.")
        code = _INTERRUPTED
    except SandboxError as error:
        print(f"{error}\nThe demo failed. Its logs are in {directory}", file=sys.stderr)
        return 1
    shutil.rmtree(directory)
    return code


def _play(broker: Broker, directory: Path, console: Console) -> None:
    _heading(console, f"1. Start a real Kubernetes API and a real {broker.name}, on loopback")
    with (
        broker.sandbox(directory, lambda text: console.print(f"  {text}")) as sandbox,
        ExitStack() as cleanup,
    ):
        console.print()
        stage = Stage(sandbox, broker, console, cleanup)
        for number, (title, step) in enumerate(STEPS, start=2):
            _heading(console, f"{number}. {title.format(places=broker.places)}")
            step(stage)


def _heading(console: Console, title: str) -> None:
    console.rule(f"[bold]{title}", align="left")
    console.print()
