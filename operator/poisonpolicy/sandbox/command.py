"""`poisonpolicy sandbox`."""

import argparse
import shlex
import sys
import time
from pathlib import Path

from poisonpolicy.sandbox import kafka
from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.sandbox import Sandbox
from poisonpolicy.sandbox.signals import interrupt_on_signals


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dir", type=Path, required=True, help="where to keep data and logs, and to write sandbox.json"
    )
    parser.add_argument("--kafka", action="store_true", help="run Kafka too, as the MessageBroker kafka")


def run(arguments: argparse.Namespace) -> int:
    interrupt_on_signals()
    kafka_version = kafka.DEFAULT_VERSION if arguments.kafka else None
    try:
        with Sandbox(arguments.dir, kafka_version=kafka_version, report=_say) as sandbox:
            _say(
                f"Ready. Addresses and credentials are in {sandbox.description}. In another shell:\n\n"
                f"  export KUBECONFIG={shlex.quote(str(sandbox.kubectl.kubeconfig))}\n"
                f'  export PATH={shlex.quote(str(sandbox.kubectl.program.parent))}:"$PATH"\n'
                "  kubectl get messagebrokers\n\n"
                "There is no kubelet: pods are admitted, and stay Pending. Ctrl-C stops everything."
            )
            _report_exits(sandbox)
    except KeyboardInterrupt:
        pass
    except SandboxError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _report_exits(sandbox: Sandbox) -> None:
    """For ever. Killing one part to see what the others do is a use of the sandbox, so the rest runs on."""
    running = sandbox.processes
    while True:
        time.sleep(0.5)
        for process in [each for each in running if not each.running]:
            running.remove(process)
            _say(f"{process.name} exited with code {process.wait()}. Its log is {process.log}")


def _say(text: str) -> None:
    print(text, flush=True)
