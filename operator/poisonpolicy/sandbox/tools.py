"""Programs from conda-forge, installed once for each user."""

import fcntl
import hashlib
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.process import Process


def cache_directory() -> Path:
    if chosen := os.environ.get("POISONPOLICY_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "poisonpolicy"


def ensure_installed(name: str, *packages: str) -> Path:
    """The `bin` directory of a prefix that holds `packages`. Only the first call uses the network."""
    cache = cache_directory()
    if any(character.isspace() for character in str(cache)):
        raise SandboxError(
            f"RabbitMQ's scripts cannot run from {cache}. Set POISONPOLICY_CACHE to a path with no spaces."
        )
    prefix = cache / f"{name}-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    # Packages have their prefix written into them, so we cannot install elsewhere and rename.
    complete = prefix / ".complete"
    if not complete.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            lock = prefix.with_name(f"{prefix.name}.lock").open("w")
        except OSError as error:
            raise SandboxError(
                f"Cannot write to {cache}: {error.strerror}. Set POISONPOLICY_CACHE to a directory of yours."
            ) from error
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                shutil.rmtree(prefix, ignore_errors=True)
                _download(prefix, cache / "packages", packages)
                complete.touch()
    return prefix / "bin"


def _download(prefix: Path, package_cache: Path, packages: tuple[str, ...]) -> None:
    if find_spec("rattler") is None:
        raise SandboxError("The sandbox needs py-rattler: install poisonpolicy with its [sandbox] extra.")
    # In a process of its own, the installer's native threads stop when it is interrupted.
    command = [sys.executable, "-P", "-m", "poisonpolicy.sandbox.download", str(prefix), str(package_cache)]
    with Process("download", [*command, *packages]) as download:
        if download.wait() != 0:
            raise SandboxError(
                f"Could not install {', '.join(packages)} from conda-forge. Check the network and try again."
            )
