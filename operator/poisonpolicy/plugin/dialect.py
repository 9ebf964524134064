"""YAML as kubectl reads it, with the line of every value.

PyYAML's own loader would give other values for `y`, `1e3`, `0o7`, `1:20` and dates, among others.
"""

import json
import math
import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

FieldPath = tuple[str | int, ...]

DEEPEST = 100
# Counting each use of an alias, which is how a small file can stand for a huge document.
MOST_VALUES = 1_000_000
# In a whole file, as characters written out. A value is taken to need so many beside its own text.
MOST_ALIASED, _VALUE_CHARACTERS = 64 * 2**20, 16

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
_BINARY = "tag:yaml.org,2002:binary"
# JSON may write an emoji as a pair of escapes, which YAML forbids. An escaped backslash starts no pair.
_JSON_PAIR = re.compile(r"\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})", re.IGNORECASE)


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
    # How deep it nests below itself.
    height: int = 0

    def line_of(self, path: FieldPath) -> int:
        """Of the value at `path` or, where that is missing, of the nearest that would hold it."""
        child = self.children.get(path[0]) if path else None
        return child.line_of(path[1:]) if child else self.line


class _Anchor(NamedTuple):
    node: Node
    values: int
    characters: int


def resolve(text: str) -> Any:
    """What an unquoted scalar stands for."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        return math.nan
    digits = text.replace("_", "") if text[0] != "." and len(text) < 400 else text
    if integer := _INTEGER.fullmatch(digits):
        with suppress(ValueError):
            # A longer one is no integer to Go, so a hexadecimal address or hash stays text.
            if -(2**63) <= (whole := int(digits, 8 if integer["octal"] else 0)) < 2**64:
                return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # JSON, which the API server gets, has only one kind of number.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return text


class Parser:
    def __init__(self, text: str) -> None:
        # The line and name of each key that a later one overrides.
        self.repeated_keys: list[tuple[int, str]] = []
        if text.lstrip().startswith("{"):
            text = _JSON_PAIR.sub(lambda it: json.loads(f'"{it[1]}"') if it[1] else it[0], text)
        self._text = text
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str, _Anchor] = {}
        # Running totals, so that a limit stops the reading before the memory is spent.
        self._values = self._characters = self._aliased = 0

    def documents(self) -> Iterator[Node]:
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    self._values = 0
                    yield self._node(next(self._events), 0)
        except yaml.MarkedYAMLError as error:
            mark, opened = error.problem_mark, error.context_mark
            at = mark.line if mark else 0
            context = f", {error.context} from line {opened.line + 1}" if opened and opened.line != at else ""
            problem = str(error.problem).replace("<document start>", "--- between documents")
            raise DialectError(at + 1, f"{problem}{context}{_hint(self._text, at)}") from None
        except yaml.reader.ReaderError as error:
            line = self._text.encode()[: error.position].count(b"\n") + 1
            raise DialectError(line, str(error.reason)) from None

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", depth, line)
        values, characters = self._values, self._characters
        if isinstance(event, yaml.ScalarEvent):
            self._spend(1, _VALUE_CHARACTERS + len(event.value), depth, line)
            node = Node(_scalar(event, line), line)
        else:
            self._spend(1, _VALUE_CHARACTERS, depth, line)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            children = dict(enumerate(self._members(depth)) if is_list else self._entries(depth))
            plain = {key: child.value for key, child in children.items()}
            height = max([child.height + 1 for child in children.values()], default=0)
            node = Node([*plain.values()] if is_list else plain, line, children, height)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, self._values - values, self._characters - characters)
        return node

    def _alias(self, name: str, depth: int, line: int) -> Node:
        if (anchor := self._anchors.get(name)) is None:
            raise DialectError(line, f"*{name} names no anchor. If it is text, quote it")
        self._spend(anchor.values, anchor.characters, depth + anchor.node.height, line)
        self._aliased += anchor.characters
        if self._aliased > MOST_ALIASED:
            raise DialectError(line, f"the file's aliases stand for more than {MOST_ALIASED // 2**20} MiB")
        return anchor.node

    def _spend(self, values: int, characters: int, depth: int, line: int) -> None:
        self._values += values
        self._characters += characters
        if depth > DEEPEST:
            raise DialectError(line, f"it nests more than {DEEPEST} deep")
        if self._values > MOST_VALUES:
            raise DialectError(line, f"the document stands for more than {MOST_VALUES:,} values")

    def _members(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _entries(self, depth: int) -> Iterator[tuple[str | int, Node]]:
        members, written = self._members(depth), set()
        for key in members:
            # A key is not a value.
            self._values -= 1
            value = next(members)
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
            yield name, Node(value.value, key.line, value.children, value.height)


def _scalar(event: Any, line: int) -> Any:
    if event.tag == _BINARY:
        try:
            return b64decode(event.value).decode(errors="replace")
        except ValueError:
            raise DialectError(line, "!!binary needs base64") from None
    value = resolve(event.value) if event.implicit[0] or event.tag in _TYPED else event.value
    if value is math.nan:
        raise DialectError(line, f"{event.value} has no form in JSON. If it is text, quote it")
    return value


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
