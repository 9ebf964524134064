"""Printing. Text from a message, a manifest or a cluster goes through `safe`, and is never markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import islice

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.text import Text

from poisonpolicy.plugin.dialect import dump_yaml
from poisonpolicy.plugin.options import Format

Cell = str | tuple[str, str]

_LINES_A_WRITE = 500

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
    return Text.assemble(*map(_styled, parts))


def _styled(cell: Cell) -> tuple[str, str]:
    return (safe(cell), "") if isinstance(cell, str) else (safe(cell[0]), cell[1])


def columns(rows: Sequence[Sequence[Cell]], *, indent: str = "", gap: int = 3) -> list[Text]:
    """Aligned as kubectl does it: no cell is ever cut or wrapped."""
    cells = [[*map(_styled, row)] for row in rows]
    widths = [max(cell_len(it) for it, _ in column) for column in zip(*cells, strict=True)]
    printed = []
    for row in cells:
        text = Text(indent)
        for (cell, style), width in zip(row, widths, strict=True):
            text.append(cell, style).append(" " * (width + gap - cell_len(cell)))
        text.rstrip()
        printed.append(text)
    return printed


def show(lines: Iterable[Text]) -> None:
    """As they come, and as segments: rich would lay a Text out anew, which costs more than making it."""
    rest = iter(lines)
    while some := [*islice(rest, _LINES_A_WRITE)]:
        out.print(Segments(segment for text in some for segment in text.render(out, end="\n")))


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
