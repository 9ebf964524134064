"""What the demo's steps share: the sandbox, the running pod and the terminal."""

import shlex
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from poisonpolicy.sandbox.demo.brokers import PATIENCE_SECONDS, Broker
from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.local_pod import LocalPod
from poisonpolicy.sandbox.operator import local_environment
from poisonpolicy.sandbox.process import free_port, poll
from poisonpolicy.sandbox.sandbox import Sandbox


@dataclass
class Stage:
    sandbox: Sandbox
    broker: Broker
    console: Console
    cleanup: ExitStack
    app_port: int = field(default_factory=free_port)
    pod: LocalPod = field(init=False)

    def say(self, text: str) -> None:
        self._show(Text(text))

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = Table(*headings, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*map(Text, row))
        self._show(table)

    def kubectl(self, *arguments: str, stdin: str = "") -> None:
        """Show a command, run it, and show what it printed."""
        self.console.print(Text(f"  $ kubectl {shlex.join(arguments)}", style="bold cyan"), soft_wrap=True)
        if stdin:
            manifest = Syntax(stdin.rstrip(), "yaml", theme="ansi_dark", background_color="default")
            self.console.print(Padding(manifest, (0, 0, 0, 4), expand=False))
        for line in self.sandbox.kubectl(*arguments, stdin=stdin).splitlines():
            self.console.print(Text(f"  {line}"), soft_wrap=True)
        self.console.print()

    def poison(self, *arguments: str) -> None:
        """The same for the plugin, which is run as a module since it need not be on the PATH."""
        command = f"  $ kubectl poison {shlex.join(arguments)}"
        self.console.print(Text(command, style="bold cyan"), soft_wrap=True)
        environment = local_environment() | {"KUBECONFIG": str(self.sandbox.kubectl.kubeconfig)}
        if self.console.is_terminal:
            environment["FORCE_COLOR"] = "1"
        plugin = [sys.executable, "-P", "-m", "poisonpolicy.plugin.cli", *arguments]
        done = subprocess.run(plugin, env=environment, capture_output=True, text=True, timeout=180)
        if done.returncode != 0:
            raise SandboxError(done.stderr.strip())
        for line in done.stdout.splitlines():
            self.console.print(Text.from_ansi(f"  {line}".rstrip()), soft_wrap=True)
        self.console.print()

    def wait_for(self, what: str, check: Callable[[], object]) -> None:
        with self.console.status(f"Waiting for {what}"):
            if not poll(check, PATIENCE_SECONDS, interval=0.3):
                raise SandboxError(f"Gave up waiting for {what} after {PATIENCE_SECONDS} s.")

    def calls(self) -> dict[str, list[str]]:
        """For each order, what the app did each time that it got it."""
        outcomes = defaultdict(list)
        for line in self.pod.log("app").read_text().splitlines():
            match line.split():
                case ["call", order, outcome]:
                    outcomes[order].append(outcome)
        return outcomes

    def _show(self, content: RenderableType) -> None:
        self.console.print(Padding(content, (0, 0, 1, 2), expand=False))
