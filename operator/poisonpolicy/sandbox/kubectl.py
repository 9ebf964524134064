"""The real kubectl, bound to one cluster."""

import json
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from poisonpolicy.sandbox.errors import SandboxError

Object = dict[str, Any]


class KubectlError(SandboxError):
    """kubectl failed. The text is what it printed."""


@dataclass(frozen=True)
class Kubectl:
    program: Path
    kubeconfig: Path
    namespace: str | None = None

    def in_namespace(self, namespace: str) -> Self:
        return replace(self, namespace=namespace)

    def __call__(self, *arguments: str | Path, stdin: str = "") -> str:
        """Run a command and return its output."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.kubeconfig.parent / 'kubectl'}"]
        if self.namespace:
            options.append(f"--namespace={self.namespace}")
        done = subprocess.run(
            [self.program, *options, *arguments], input=stdin, capture_output=True, text=True, timeout=180
        )
        if done.returncode != 0:
            raise KubectlError(done.stderr.strip())
        return done.stdout

    def succeeds(self, *arguments: str | Path, stdin: str = "") -> bool:
        try:
            self(*arguments, stdin=stdin)
        except KubectlError:
            return False
        return True

    def apply(self, *objects: Object | str) -> str:
        """Apply objects, given as dictionaries or as YAML."""
        documents = (each if isinstance(each, str) else json.dumps(each) for each in objects)
        return self("apply", "--filename=-", stdin="".join(f"---\n{each}\n" for each in documents))

    def create(self, manifest: Object, *, dry_run: bool = False) -> Object:
        """The object as the API server admitted it."""
        mode = f"--dry-run={'server' if dry_run else 'none'}"
        return dict(json.loads(self("create", "-f-", "-ojson", mode, stdin=json.dumps(manifest))))

    def get(self, *arguments: str) -> Object:
        """One object, as in `get("pp", "orders")`, or a list with `items`, as in `get("pods")`."""
        return dict(json.loads(self("get", *arguments, "--output=json")))

    def patch(self, kind: str, name: str, changes: Object) -> None:
        self("patch", kind, name, "--type=merge", "--patch", json.dumps(changes))
