"""YAML as kubectl reads it, with the line of every value.

PyYAML's own loader would give other values for `y`, `1e3`, `0o7`, `1:20` and dates, among others.
"""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

FieldPath = tuple[str | int, ...]

DEEPEST = 100
# Counting each use of an alias, which is how a small file can stand for a huge document.
MOST_VALUES = 1_000_000

_WORDS: dict[str, Any] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~ "))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)")
_SLIPS = {
    r"^ *\t": "is indented with a tab. Use spaces",
    "\xa0": "has a no-break space. Use a plain one",
    "^```": "is a Markdown fence. Remove it",
}
_TYPED = tuple(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))


class DialectError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


@dataclass(slots=True)
class Node:
    value: Any
    line: int
    # By key or index. A child's line is that of its key.
    children: dict[str | int, "Node"] = field(default_factory=dict)
    size: int = 1
    # How deep it nests below itself.
    height: int = 0

    def line_of(self, path: FieldPath) -> int:
        """Of the value at `path` or, where that is missing, of the nearest that would hold it."""
        child = self.children.get(path[0]) if path else None
        return child.line_of(path[1:]) if child else self.line


def resolve(text: str) -> Any:
    """What an unquoted scalar stands for."""
    if text in _WORDS:
        return _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        return math.nan
    digits = text.replace("_", "") if text[0] in "+-0123456789" and len(text) < 400 else text
    if integer := _INTEGER.fullmatch(digits):
        with suppress(ValueError):
            return int(digits, 8 if integer["octal"] else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # JSON, which the API server gets, has only one kind of number.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class Parser:
    def __init__(self, text: str) -> None:
        # The line and name of each key that a later one overrides.
        self.repeated_keys: list[tuple[int, str]] = []
        self._text = text
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str, Node] = {}

    def documents(self) -> Iterator[Node]:
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    yield self._node(next(self._events), 0)
        except yaml.MarkedYAMLError as error:
            mark, opened = error.problem_mark, error.context_mark
            at = mark.line if mark else 0
            context = f", {error.context} from line {opened.line + 1}" if opened and opened.line != at else ""
            raise DialectError(at + 1, f"{error.problem}{context}{_hint(self._text, at)}") from None
        except yaml.reader.ReaderError as error:
            line = self._text.encode()[: error.position].count(b"\n") + 1
            raise DialectError(line, str(error.reason)) from None

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        aliased = self._anchors.get(event.anchor or "") if isinstance(event, yaml.AliasEvent) else None
        if depth + (aliased.height if aliased else 0) > DEEPEST:
            raise DialectError(line, f"it nests more than {DEEPEST} deep")
        if isinstance(event, yaml.AliasEvent):
            if aliased is None:
                raise DialectError(line, f"*{event.anchor} names no anchor. If it is text, quote it")
            return aliased
        if isinstance(event, yaml.ScalarEvent):
            node = Node(
                resolve(event.value) if event.implicit[0] or event.tag in _TYPED else event.value, line
            )
            if isinstance(node.value, float) and math.isnan(node.value):
                raise DialectError(line, f"{event.value} has no form in JSON. If it is text, quote it")
        else:
            is_list = isinstance(event, yaml.SequenceStartEvent)
            children = dict(enumerate(self._members(depth)) if is_list else self._entries(depth))
            values = {key: child.value for key, child in children.items()}
            size = 1 + sum(child.size for child in children.values())
            height = max((child.height + 1 for child in children.values()), default=0)
            node = Node([*values.values()] if is_list else values, line, children, size, height)
            if size > MOST_VALUES:
                raise DialectError(line, f"it stands for more than {MOST_VALUES:,} values")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _members(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _entries(self, depth: int) -> Iterator[tuple[str | int, Node]]:
        members, written = self._members(depth), set()
        for key, value in zip(members, members, strict=True):
            if key.value == "<<":
                sources = [*value.children.values()] if isinstance(value.value, list) else [value]
                if not all(isinstance(source.value, dict) for source in sources):
                    raise DialectError(key.line, "<< needs a map, or a list of maps")
                for source in reversed(sources):
                    yield from source.children.items()
                continue
            if key.value is None or isinstance(key.value, dict | list):
                raise DialectError(
                    key.line, "a key must be text. Is this a template that is not rendered yet?"
                )
            name = str(key.value).lower() if isinstance(key.value, bool) else str(key.value)
            if name in written:
                self.repeated_keys.append((key.line, name))
            written.add(name)
            yield name, Node(value.value, key.line, value.children, value.size, value.height)


def _hint(text: str, at: int) -> str:
    """Such characters cannot be seen, and the parser may stumble only on the next line."""
    lines = text.splitlines()
    for index in range(max(at - 1, 0), min(at + 1, len(lines))):
        for pattern, cause in _SLIPS.items():
            if re.search(pattern, lines[index]):
                return f". Line {index + 1} {cause}"
    return ""


class _Dumper(yaml.CSafeDumper):
    """Quotes text that kubectl, or a reader of YAML 1.1, would take for something else."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None if resolve(text) == text else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def dump_yaml(documents: Iterable[object]) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=2**30)
