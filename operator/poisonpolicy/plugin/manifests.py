"""The objects in the files, folders and input that `-f` names."""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from poisonpolicy.plugin.dialect import DialectError, FieldPath, Node, Parser
from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.terminal import err, line

LARGEST_FILE = 64 * 2**20

_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, slots=True, order=True)
class Finding:
    file: str
    line: int
    message: str
    severity: str = "error"
    resource: str | None = None
    field: str | None = None

    def __str__(self) -> str:
        where = "".join(f"{part}: " for part in (self.resource, self.field) if part)
        return f"{self.file}:{self.line}: {self.severity}: {where}{self.message}"


@dataclass(frozen=True, slots=True)
class Manifest:
    file: str
    node: Node

    @property
    def body(self) -> dict[str, Any]:
        return dict(self.node.value)

    @property
    def title(self) -> str:
        metadata = self.body.get("metadata")
        name = metadata.get("name") if isinstance(metadata, dict) else None
        return f"{self.body['kind']} {name}" if name else str(self.body["kind"])

    def finding(self, path: FieldPath, message: str, severity: str = "error") -> Finding:
        dotted = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
        return Finding(self.file, self.node.line_of(path), message, severity, self.title, dotted or None)


@dataclass(slots=True)
class Input:
    files: int = 0
    manifests: list[Manifest] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def read(paths: list[str], recursive: bool) -> Input:
    found = Input()
    for file in dict.fromkeys(file for path in paths for file in _files(path, recursive)):
        name = "<stdin>" if file == "-" else file
        found.files += 1
        try:
            parser = Parser(_text(file))
            for document in parser.documents():
                _collect(name, document, found)
        except DialectError as error:
            found.findings.append(Finding(name, error.line, str(error)))
            continue
        for at, key in parser.repeated_keys:
            message = f"{key} is given twice. kubectl takes this one, and stricter tools refuse the file"
            found.findings.append(Finding(name, at, message, "warning"))
    return found


def stop_at_errors(findings: list[Finding]) -> None:
    for finding in sorted(findings):
        err.print(line(str(finding)))
    if any(finding.severity == "error" for finding in findings):
        raise PluginError("the input is not valid, so there is no output")


def _files(path: str, recursive: bool) -> Iterator[str]:
    if path == "-" or not (folder := Path(path)).is_dir():
        yield path
        return
    files = [
        file
        for file in sorted(folder.rglob("*") if recursive else folder.iterdir())
        if file.suffix.lower() in _SUFFIXES
        and file.is_file()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    ]
    if not files:
        hint = "" if recursive else ". -R reads its subfolders too"
        raise PluginError(f"{path} holds no file that ends in {', '.join(_SUFFIXES)}{hint}")
    yield from map(str, files)


def _text(file: str) -> str:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise PluginError(f"cannot read {file}: {error.strerror}") from None
    if len(raw) > LARGEST_FILE:
        raise DialectError(1, f"the file is larger than {LARGEST_FILE // 2**20} MiB")
    try:
        # YAML allows the same encodings as JSON.
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        at = raw[: error.start].count(b"\n") + 1
        raise DialectError(at, f"the file is not {error.encoding.upper()} text. Save it as UTF-8") from None


def _collect(file: str, node: Node, found: Input) -> None:
    body = node.value
    if body is None:
        return
    if not isinstance(body, dict) or not all(
        body.get(key) and isinstance(body[key], str) for key in ("apiVersion", "kind")
    ):
        message = "this is not a Kubernetes object: it needs an apiVersion and a kind"
        found.findings.append(Finding(file, node.line, message))
    elif body["kind"].endswith("List") and isinstance(body.get("items"), list):
        for item in node.children["items"].children.values():
            _collect(file, item, found)
    else:
        found.manifests.append(Manifest(file, node))
