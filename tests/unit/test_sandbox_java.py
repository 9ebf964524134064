"""Java and Maven, as machines really have them."""

import os
import shlex
import subprocess
import sys

import pytest

from poisonpolicy.sandbox.java import ensure_java

pytestmark = pytest.mark.kafka


def in_a_new_process(expression, programs, **variables):
    """With `programs` first on the path. This process has already chosen its Java."""
    path = os.pathsep.join([str(programs), *os.get_exec_path()])
    command = [sys.executable, "-c", f"from poisonpolicy.sandbox.java import *; print({expression})"]
    return subprocess.check_output(command, env=os.environ | {"PATH": path} | variables, text=True).strip()


def write_script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o700)


def test_a_java_behind_a_version_managers_shim_runs_in_a_bare_environment(tmp_path):
    write_script(tmp_path / "java", 'exec "${CHOSEN_JAVA:?}" "$@"')

    java = in_a_new_process("ensure_java()", tmp_path, CHOSEN_JAVA=str(ensure_java()))

    assert subprocess.run([java, "-version"], env={}).returncode == 0


def test_maven_is_told_to_keep_its_downloads_in_the_cache_so_that_it_needs_no_home(tmp_path):
    arguments, cache = tmp_path / "arguments", tmp_path / "cache"
    write_script(tmp_path / "mvn", f'printf "%s\\n" "$@" > {shlex.quote(str(arguments))}')
    (tmp_path / "java").symlink_to(ensure_java())

    in_a_new_process("ensure_jars('any', 'group:artifact:1')", tmp_path, POISONPOLICY_CACHE=str(cache))

    assert f"-Dmaven.repo.local={cache}/maven" in arguments.read_text().splitlines()
