"""`make e2e`: run pytest on a real node, in namespaces of its own. Arguments go to pytest.

With `--prepare` it only fetches the programs and builds the images.
"""

import os
import shutil
import subprocess
import sys

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.signals import interrupt_on_signals
from tests.node.images import ROOT, ensure_images
from tests.node.isolation import check_machine, run_isolated
from tests.node.node import IMAGES_VARIABLE, fetch_programs

_DEBIAN_PACKAGES = {
    "buildah": "buildah",
    "busybox": "busybox-static",
    "conntrack": "conntrack",
    "containerd": "containerd",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "iptables": "iptables",
    "runc": "runc",
    "/usr/lib/cni/bridge": "containernetworking-plugins",
}


def main():
    interrupt_on_signals()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    check_machine()
    if missing := [package for program, package in _DEBIAN_PACKAGES.items() if not shutil.which(program)]:
        raise SandboxError(f"The node needs: apt-get install --no-install-recommends {' '.join(missing)}")
    if subprocess.run(["ldd", shutil.which("busybox")], capture_output=True).returncode == 0:
        raise SandboxError("The node's pause image needs a static busybox: apt-get install busybox-static")
    # Whatever needs the network comes first: the node has no route out.
    fetch_programs()
    images = os.pathsep.join(map(str, ensure_images()))
    if sys.argv[1:] == ["--prepare"]:
        return 0
    pytest = [sys.executable, "-m", "pytest", *(sys.argv[1:] or [ROOT / "tests/node"])]
    return run_isolated(pytest, {IMAGES_VARIABLE: images})


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
