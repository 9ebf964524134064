"""Message bodies for a person: JSON indented, text as it is, anything else as a hex dump."""

import codecs
import json
import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from poisonpolicy.plugin.terminal import counted, line

_SHOWN_LINES, _SHOWN_CHARACTERS, _SHOWN_BINARY = 60, 4096, 256
_SUMMARY_CHARACTERS = 100
_DEEPEST_INDENT = 30
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|\{\s*+\}|\[\s*+\]|[][{},:]|[^][{},:"\s]++')


def with_readable_body(message: dict[str, Any]) -> dict[str, Any]:
    """Its body as text where that loses nothing, and otherwise still in base64."""
    try:
        return message | {"body": b64decode(message["body"]).decode(), "bodyEncoding": "utf-8"}
    except UnicodeDecodeError:
        return message | {"bodyEncoding": "base64"}


def summary(message: dict[str, Any]) -> str:
    text = _as_text(message)
    if not text:
        return f"({counted(message['size'], 'byte')}{'' if text == '' else ', binary'})"
    text = " ".join(text.split())
    return text[:_SUMMARY_CHARACTERS] + ("..." if message["cut"] or len(text) > _SUMMARY_CHARACTERS else "")


def rendered(message: dict[str, Any], full: bool) -> Iterator[Text]:
    text, raw = _as_text(message), _raw(message)
    if text is None:
        lines = [*_hex_dump(raw if full else raw[:_SHOWN_BINARY])]
        shortened = not full and len(raw) > _SHOWN_BINARY
    else:
        lines = _indented(text) if _is_json(text) else [line(it) for it in re.split("\r?\n", text)]
        shortened = not full and (len(lines) > _SHOWN_LINES or sum(map(len, lines)) > _SHOWN_CHARACTERS)
        if shortened:
            lines = [*Text("\n").join(lines[:_SHOWN_LINES])[:_SHOWN_CHARACTERS].split()]
    yield from lines if raw else ()
    if shortened:
        yield line(("... shortened. --full shows more.", "yellow"))
    if message["cut"]:
        notice = f"... cut: only {len(raw):,} of its {message['size']:,} bytes fit in a peek's result."
        yield line((notice, "yellow"))


def _raw(message: dict[str, Any]) -> bytes:
    body: str = message["body"]
    return body.encode() if message["bodyEncoding"] == "utf-8" else b64decode(body)


def _as_text(message: dict[str, Any]) -> str | None:
    try:
        # A cut may fall within a character.
        text = codecs.getincrementaldecoder("utf-8")().decode(_raw(message), final=not message["cut"])
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def _indented(text: str) -> list[Text]:
    """Token by token. Parsing would respell 1.10 and hide a repeated key, and either may be the poison."""
    tokens, lines, depth = _TOKEN.findall(text), [Text()], 0
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        if token in ("}", "]"):
            depth -= 1
            lines.append(Text("  " * min(depth, _DEEPEST_INDENT)))
        style = "blue" if following == ":" else "green" if token.startswith('"') else ""
        lines[-1].append(line((": " if token == ":" else token, style)))
        if token in ("{", "[", ","):
            depth += token != ","
            lines.append(Text("  " * min(depth, _DEEPEST_INDENT)))
    return lines


def _hex_dump(raw: bytes) -> Iterator[Text]:
    for at in range(0, len(raw), 16):
        row = raw[at : at + 16]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        yield line((f"{at:08x}  ", "dim"), f"{row.hex(' '):47}  |{letters}|")
