"""Go-style durations such as `1m30s`, held as whole milliseconds."""

import re

_MILLISECONDS = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_PART = r"([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m|h)"

# Also the CRD's pattern, so it keeps to RE2.
DURATION_PATTERN = rf"^({_PART}){{1,4}}$"


def parse_duration(text: str) -> int:
    """Return the milliseconds that `text` stands for."""
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text!r} is not a duration such as 500ms, 30s or 1m30s")
    return round(sum(float(amount) * _MILLISECONDS[unit] for amount, unit in re.findall(_PART, text)))


def format_duration(milliseconds: int) -> str:
    """Return the one spelling of a duration, so that `60s` and `1m` name the same queue."""
    parts = []
    for unit, size in _MILLISECONDS.items():
        amount, milliseconds = divmod(milliseconds, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts) or "0s"
