"""The node's images, built with buildah and kept in the cache.

No image registry is used: the product's real Dockerfile is built on a Debian base made with debootstrap.
"""

import fcntl
import hashlib
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from poisonpolicy.sandbox.tools import cache_directory

ROOT = Path(__file__).parents[2]
IMAGE = "localhost/poisonpolicy:0.1.2"
PAUSE_IMAGE = "localhost/pause:1"

_BASE_IMAGE = "localhost/python-base:1"
_BASE_PACKAGES = "python3,python3-venv,ca-certificates"
_NOT_NEEDED = ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "usr/share/man")
_AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def ensure_images():
    """The archives to import. The product's is built again whenever one of its sources has changed."""
    cache = cache_directory() / "images"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock, tempfile.TemporaryDirectory(dir=cache) as scratch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        buildah = _Buildah(cache)
        pause, context = cache / "pause.tar", Path(scratch, "context")
        product = cache / f"poisonpolicy-{_copy_context(context)}.tar"
        if not pause.exists():
            buildah.from_files(
                PAUSE_IMAGE, shutil.which("busybox"), '--entrypoint=["/busybox","sleep","inf"]'
            )
            buildah.export(PAUSE_IMAGE, pause)
        if not product.exists():
            if _BASE_IMAGE not in buildah("images", "--format={{.Name}}:{{.Tag}}").split():
                with _announced("Making a Debian base image, once"):
                    _make_base(buildah, Path(scratch, "base"))
            for outdated in cache.glob("poisonpolicy-*.tar"):
                outdated.unlink()
            with _announced("Building the Dockerfile"):
                _build(buildah, context)
                buildah.export(IMAGE, product)
    return [pause, product]


class _Buildah:
    """With storage of its own, so that the machine's images are neither used nor touched."""

    def __init__(self, cache):
        self._options = [f"--root={cache}/storage", f"--runroot={cache}/run", "--storage-driver=overlay"]

    def __call__(self, *arguments):
        # In a mount namespace, so that an interrupted build leaves nothing mounted.
        return _run("unshare", "--mount", "buildah", *self._options, *arguments)

    def from_files(self, image, source, setting):
        container = self("from", "scratch").strip()
        self("add", container, source, "/")
        self("config", setting, container)
        self("commit", "--rm", container, image)

    def export(self, image, archive):
        draft = archive.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        self("push", image, f"docker-archive:{draft}:{image}")
        self("rmi", image)
        draft.replace(archive)


def _copy_context(context):
    """Copy what .dockerignore lets in, and return its digest."""
    rules = (ROOT / ".dockerignore").read_text().split()
    digest = hashlib.sha256()
    for name in ("Dockerfile", ".dockerignore", *(rule[1:] for rule in rules if rule.startswith("!"))):
        for source in sorted([ROOT / name, *(ROOT / name).rglob("*")]):
            if source.is_file() and "__pycache__" not in source.parts:
                copy = context / source.relative_to(ROOT)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(source.read_bytes())
                digest.update(b"%s\0%s\0" % (bytes(source.relative_to(ROOT)), copy.read_bytes()))
    return digest.hexdigest()[:12]


def _make_base(buildah, root):
    debootstrap = ("debootstrap", "--variant=minbase", f"--include={_BASE_PACKAGES}", "bookworm", root)
    _run("unshare", "--mount", *debootstrap)
    for name in _NOT_NEEDED:
        shutil.rmtree(root / name)
    buildah.from_files(_BASE_IMAGE, root, "--env=PATH=/usr/sbin:/usr/bin:/sbin:/bin")


def _build(buildah, context):
    buildah(
        "build",
        "--pull-never",
        "--isolation=chroot",
        f"--build-arg=BASE_IMAGE={_BASE_IMAGE}",
        # pip trusts whom this machine trusts.
        f"--volume={_AUTHORITIES}:{_AUTHORITIES}:ro",
        f"--tag={IMAGE}",
        context,
    )


def _run(*command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout


@contextmanager
def _announced(step):
    print(step, flush=True)
    started = time.monotonic()
    yield
    print(f"{step}: {time.monotonic() - started:.0f} s", flush=True)
