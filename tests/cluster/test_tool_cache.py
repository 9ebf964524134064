"""Some of these download one small package from conda-forge."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.tools import cache_directory, ensure_cached, ensure_installed


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("POISONPOLICY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def install():
    return ensure_installed("zones", "tzdata").parent


def test_concurrent_first_runs_download_once_and_a_warm_run_not_at_all(capfd):
    with ThreadPoolExecutor() as threads:
        [prefix] = set(threads.map(lambda _: install(), range(3)))
    assert (prefix / "share/zoneinfo/UTC").exists()
    assert capfd.readouterr().err.count("Downloading") == 1
    assert install() == prefix
    assert capfd.readouterr().err == ""


def test_an_install_that_was_killed_halfway_is_done_again_from_nothing(cache):
    script = (
        "import os, signal; from poisonpolicy.sandbox.tools import ensure_cached\n"
        "def fill(prefix): (prefix / 'half').mkdir(parents=True); os.kill(os.getpid(), signal.SIGKILL)\n"
        "ensure_cached('tool', 'recipe', fill)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert list(cache.glob("*/half"))

    prefix = ensure_cached("tool", "recipe", lambda prefix: (prefix / "whole").mkdir(parents=True))

    assert [path.name for path in prefix.glob("[!.]*")] == ["whole"]


def test_without_a_network_the_error_says_so(monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        for name in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{refusing.getsockname()[1]}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(SandboxError, match=r"Could not install tzdata.*Check the network"):
            install()


def test_a_cache_that_cannot_be_written_names_the_way_out(cache):
    cache.write_text("a file")
    with pytest.raises(SandboxError, match="Set POISONPOLICY_CACHE"):
        install()


def test_a_cache_whose_path_has_a_space_is_refused_before_any_download(cache, monkeypatch):
    monkeypatch.setenv("POISONPOLICY_CACHE", str(cache / "my cache"))
    with pytest.raises(SandboxError, match="a path with no spaces"):
        install()
    assert not cache.exists()


def test_a_relative_cache_is_found_by_servers_that_run_in_other_directories(tmp_path, monkeypatch):
    monkeypatch.delenv("POISONPOLICY_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", "caches")
    monkeypatch.chdir(tmp_path)
    assert cache_directory() == tmp_path / "caches/poisonpolicy"
