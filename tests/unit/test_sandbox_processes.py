import os
import subprocess
import sys

import pytest

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.process import Process, free_port
from tests.support.process_table import alive, descendants, names
from tests.support.waiting import eventually

STUBBORN = ["sh", "-c", "trap '' TERM; sleep 600 & wait"]


def test_children_and_grandchildren_die_with_a_parent_that_is_killed():
    script = (
        f"from poisonpolicy.sandbox.process import Process; child = Process('sh', {STUBBORN}); child.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            eventually(lambda: "sleep" in names(descendants(parent.pid)))
            family = descendants(parent.pid)
        finally:
            parent.kill()
    eventually(lambda: not alive(family))


def test_a_program_that_ignores_sigterm_is_killed_with_its_children():
    with Process("sh", STUBBORN) as process:
        eventually(lambda: "sleep" in names(descendants(process.pid)))
        family = descendants(process.pid)
        assert process.stop(grace=0.1) == -9
    eventually(lambda: not alive(family))


def test_a_program_that_cannot_start_leaves_no_guard(tmp_path):
    before = descendants(os.getpid())
    with pytest.raises(FileNotFoundError):
        Process("absent", [tmp_path / "absent"])
    assert "sh" not in names(descendants(os.getpid()) - before)


def test_a_server_that_exits_early_is_reported_with_its_log(tmp_path):
    with (
        Process("server", ["sh", "-c", "echo bad flag; exit 3"], log=tmp_path / "log") as process,
        pytest.raises(SandboxError, match=r"server exited with code 3.*\nbad flag"),
    ):
        process.wait_until(lambda: False)


def test_two_processes_are_never_given_the_same_port():
    ours = {free_port() for _ in range(500)}
    script = "from poisonpolicy.sandbox.process import free_port; print(*(free_port() for _ in range(500)))"
    theirs = set(map(int, subprocess.check_output([sys.executable, "-c", script]).split()))
    assert len(ours | theirs) == 1000
