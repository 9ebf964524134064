"""The process that installs conda-forge packages: `PREFIX PACKAGE_CACHE PACKAGE...`."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def _install(prefix: Path, cache: Path, packages: list[str]) -> None:
    print(f"Looking up {', '.join(packages)} on conda-forge", file=sys.stderr)
    records = await solve(
        ["conda-forge"],
        packages,
        gateway=Gateway(cache_dir=cache / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    mebibytes = sum(record.size or 0 for record in records) >> 20
    print(f"Downloading {len(records)} packages ({mebibytes} MiB) into {prefix}, once", file=sys.stderr)
    await install(records, target_prefix=prefix, cache_dir=cache, show_progress=True)


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:  # rattler's errors share no base class
        print(error, file=sys.stderr)
        os._exit(1)
    # rattler's threads can abort the interpreter while it finalizes, which would fail a good install.
    os._exit(0)
