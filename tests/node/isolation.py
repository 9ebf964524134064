"""Private namespaces and cgroups for a node, so that a kubelet can run as root and change nothing outside.

`run_isolated` starts this module as the first process of the namespaces. When that ends, however it ends, the
kernel ends every pod and server with it, and drops their mounts, routes and firewall rules.
"""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.operator import local_environment
from poisonpolicy.sandbox.process import Process, poll

NODE_NAME = "node"
NODE_ADDRESS = "10.200.0.1"

_SERVICE_RANGE = "10.96.0.0/16"
_CGROUPS = Path("/sys/fs/cgroup")
_NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")
# These belong to the whole machine, and the kubelet writes each that does not already read like this.
_KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def check_machine():
    if os.geteuid() != 0:
        raise SandboxError("A kubelet needs root. `make test` runs every other test as any user.")
    if not any("memory" in controllers.split(",") for controllers, _ in _memberships()):
        raise SandboxError("The node needs cgroup v1 or hybrid, and this machine has only cgroup v2.")


def run_isolated(command, variables):
    """Run `command` as the node's only user, and return its exit code. Nothing of the node is left after."""
    with ExitStack() as cleanup:
        state = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="poisonpolicy-node-")))
        cgroups = [_make_cgroup(*each, state.name, cleanup) for each in _memberships()]
        # A cgroup namespace is rooted where its maker is, so a shell moves there before it becomes `unshare`.
        join = "".join(f"echo $$ >'{each}/cgroup.procs'; " for each in cgroups)
        unshare = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        first = [sys.executable, "-m", __name__, state, *command]
        with Process(
            "The node",
            ["sh", "-ec", f'{join}exec "$@"', "sh", *unshare, *first],
            env=local_environment() | variables,
        ) as node:
            return node.wait()


def _memberships():
    """This process's cgroup in each hierarchy, as (controllers, path). Version 2 names no controllers."""
    return [line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines()]


def _hierarchy(controllers):
    return _CGROUPS / (controllers.removeprefix("name=") or "unified")


def _make_cgroup(controllers, path, name, cleanup):
    """Below our own, so that whatever limits us limits the node."""
    parent = _hierarchy(controllers) / path.lstrip("/")
    cgroup = parent / name
    cgroup.mkdir()
    cleanup.callback(_remove_cgroup, cgroup)
    if controllers == "cpuset":
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (cgroup / setting).write_text((parent / setting).read_text())
    return cgroup


def _remove_cgroup(cgroup):
    def removed():
        for directory, _, _ in os.walk(cgroup, topdown=False):
            with suppress(OSError):
                Path(directory).rmdir()
        return not cgroup.exists()

    if not poll(removed, timeout=60):
        raise SandboxError(f"Processes of the node are still in {cgroup}")


def _run(*command):
    subprocess.run(command, check=True)


def _make_filesystems(state):
    _run("mount", "-t", "sysfs", "sysfs", "/sys")
    _run("mount", "-t", "tmpfs", "tmpfs", _CGROUPS)
    for controllers, _ in _memberships():
        directory = _hierarchy(controllers)
        directory.mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        _run(
            "mount", "-t", *(("cgroup", "-o", options) if controllers else ("cgroup2",)), "cgroup", directory
        )
    _run("mount", "-t", "tmpfs", "tmpfs", "/run")
    for name in ("lib", "log"):
        (state / name).mkdir()
        _run("mount", "--bind", state / name, f"/var/{name}")
    for name in ("kernel", "vm", "fs"):
        _run("mount", "--bind", "-o", "ro", f"/proc/sys/{name}", f"/proc/sys/{name}")
    for name, value in _KUBELET_SYSCTLS.items():
        private = state / name.replace("/", ".")
        private.write_text(f"{value}\n")
        _run("mount", "--bind", private, f"/proc/sys/{name}")
    _run("mount", "--bind", "/dev/null", "/dev/kmsg")
    # Shared among the node's own mount namespaces. `unshare` has already cut the tie to the machine's.
    _run("mount", "--make-rshared", "/")


def _make_network():
    """There is no default route, and both ends of the only link are in here."""
    for command in (
        "link set lo up",
        "link add node0 type veth peer name node1",
        f"address add {NODE_ADDRESS}/24 dev node0",
        "link set node0 up",
        "link set node1 up",
        f"route add {_SERVICE_RANGE} dev node0",
    ):
        _run("ip", *command.split())
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _be_first_process(state, *command):
    if os.getpid() != 1:
        sys.exit("This module sets up new namespaces, and is started by `make e2e` only.")
    socket.sethostname(NODE_NAME)
    _make_filesystems(Path(state))
    _make_network()
    child = os.posix_spawn(command[0], command, os.environ)
    # Container shims are orphans, so reaping them falls to us.
    while (ended := os.wait())[0] != child:
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(_be_first_process(*sys.argv[1:]))
