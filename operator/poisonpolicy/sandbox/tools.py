"""Programs that are downloaded once for each user."""

import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.process import Process


def cache_directory() -> Path:
    if chosen := os.environ.get("POISONPOLICY_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "poisonpolicy").absolute()


def ensure_installed(name: str, *packages: str) -> Path:
    """The `bin` directory of a prefix that holds `packages`. Only the first call uses the network."""
    return ensure_cached(name, " ".join(packages), lambda prefix: _download(prefix, packages)) / "bin"


def ensure_cached(name: str, recipe: str, fill: Callable[[Path], None]) -> Path:
    """A directory that `fill` has made, once for each `recipe`, however many processes ask."""
    cache = cache_directory()
    if any(character.isspace() for character in str(cache)):
        raise SandboxError(
            f"RabbitMQ's scripts cannot run from {cache}. Set POISONPOLICY_CACHE to a path with no spaces."
        )
    prefix = cache / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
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
                fill(prefix)
                complete.touch()
    return prefix


def _download(prefix: Path, packages: tuple[str, ...]) -> None:
    if find_spec("rattler") is None:
        raise SandboxError("The sandbox needs py-rattler: install poisonpolicy with its [sandbox] extra.")
    package_cache = prefix.with_name("packages")
    # In a process of its own, the installer's native threads stop when it is interrupted.
    command = [sys.executable, "-P", "-m", "poisonpolicy.sandbox.download", str(prefix), str(package_cache)]
    with Process("download", [*command, *packages]) as download:
        if download.wait() != 0:
            raise SandboxError(
                f"Could not install {', '.join(packages)} from conda-forge. Check the network and try again."
            )
