"""Printing. Text from a message, a manifest or a cluster goes through `safe`, and is never markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from poisonpolicy.plugin.dialect import dump_yaml
from poisonpolicy.plugin.options import Format

Cell = str | tuple[str, str]

out = Console(soft_wrap=True, highlight=False, markup=False, emoji=False)
err = Console(soft_wrap=True, highlight=False, markup=False, emoji=False, stderr=True)


def safe(text: str, *, lines: bool = False) -> str:
    """Spell out whatever a terminal would obey or hide: escapes, line ends, changes of direction."""
    if text.isprintable():
        return text
    return "".join(
        it if it.isprintable() or (lines and it == "\n") else it.encode("unicode_escape").decode()
        for it in text
    )


def line(*parts: Cell) -> Text:
    """Each part is text, or text and its style."""
    return Text.assemble(*((safe(it), "") if isinstance(it, str) else (safe(it[0]), it[1]) for it in parts))


def columns(rows: Sequence[Sequence[Cell]], *, indent: str = "", gap: int = 3) -> list[Text]:
    """Aligned as kubectl does it: no cell is ever cut or wrapped."""
    cells = [[line(cell) for cell in row] for row in rows]
    widths = [max(cell_len(it.plain) for it in column) for column in zip(*cells, strict=True)]
    printed = []
    for row in cells:
        text = Text(indent)
        for cell, width in zip(row, widths, strict=True):
            text.append(cell).append(" " * (width + gap - cell_len(cell.plain)))
        text.rstrip()
        printed.append(text)
    return printed


def show(lines: Iterable[Text]) -> None:
    out.print(Text("\n").join(lines))


def show_data(data: object, output: Format) -> None:
    sys.stdout.write(json.dumps(data, indent=2) + "\n" if output is Format.JSON else dump_yaml([data]))
    sys.stdout.flush()


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or f'{noun}s'}"


def age(time: str) -> str:
    seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def moment(time: str | None) -> str:
    return f"{time[:19]}Z ({age(time)} ago)" if time else "unknown"
