"""A dead letter's cause: its reason, and its error with whatever varies between messages folded away."""

import hashlib
import re
from functools import lru_cache
from typing import NamedTuple

FOLDED = "<*>"
LONGEST_ERROR = 2048

_STATUS = re.compile(r"(?:HTTP [0-9]{3}\b)?")
# Each branch starts only at the start of a word and never backs up, so folding takes linear time.
# Groups are atomic, not possessive: Python 3.11.2 keeps the half-matched last repeat of a possessive one.
_VALUE = r"""(?:
    (?<![\w.+-]) [\w.+-]++ @ [\w-]++ (?>(?:\.[\w-]++)*)
  | (?<![A-Za-z0-9]) [0-9A-Fa-f]{8} (?:-[0-9A-Fa-f]{4}){3} -[0-9A-Fa-f]{12}
  | (?:(?<![\w-])-(?=[0-9]))? (?<![A-Za-z0-9]) [A-Za-z]*+ [0-9] [A-Za-z0-9]*+
  | (?<![A-Za-z0-9]) [a-f]{8,}+ (?![A-Za-z0-9])
)"""
# A run of values is one: a date, an address, a decimal or a list of any length.
_VARYING = re.compile(rf"{_VALUE} (?>(?: [-+.,:/_\ ]{{1,2}} {_VALUE} )*)", re.VERBOSE)


class Cause(NamedTuple):
    # Stands for the cause in a filter, so that the error's text need not be stored in a resource.
    code: str
    pattern: str


def fold(error: str) -> str:
    """The HTTP status stays, since a 500 and a 502 are different causes."""
    error = " ".join(error[:LONGEST_ERROR].split())
    status = _STATUS.match(error)
    assert status
    return status[0] + _VARYING.sub(FOLDED, error[status.end() :])


@lru_cache(maxsize=256)
def cause_of(reason: str, error: str) -> Cause:
    pattern = fold(error)
    return Cause(hashlib.sha256(f"{reason}\0{pattern}".encode()).hexdigest()[:10], pattern)
