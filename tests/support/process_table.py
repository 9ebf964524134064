"""Looking at the processes that a test started, through /proc."""

import ipaddress
import sys
from contextlib import suppress
from pathlib import Path


def _parents():
    """Of every live process. A zombie is dead, whether or not anybody has reaped it."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = stat.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(stat.parent.name)] = int(parent)
    return parents


def descendants(pid):
    parents, found, generation = _parents(), set(), {pid}
    while generation := {child for child, parent in parents.items() if parent in generation}:
        found |= generation
    return found


def alive(pids):
    return set(pids) & _parents().keys()


def names(pids):
    found = set()
    for pid in pids:
        with suppress(OSError):
            found.add(Path(f"/proc/{pid}/comm").read_text().strip())
    return found


def listening_addresses(pids):
    sockets = set()
    for pid in pids:
        with suppress(OSError):
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    sockets.add(str(descriptor.readlink()))
    addresses = set()
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == "0A" and f"socket:[{row[9]}]" in sockets:
                digits = row[1].partition(":")[0]
                words = (int(digits[at : at + 8], 16) for at in range(0, len(digits), 8))
                addresses.add(ipaddress.ip_address(b"".join(w.to_bytes(4, sys.byteorder) for w in words)))
    return addresses
