"""Real servers for tests. Run as a module, it fetches them all, outside any test's time limit."""

import os
import shutil
from pathlib import Path

from poisonpolicy.sandbox import kafka, rabbitmq
from poisonpolicy.sandbox.control_plane import ensure_kubernetes
from poisonpolicy.sandbox.tools import ensure_installed

RABBITMQ_VERSION = os.environ.get("POISONPOLICY_TEST_RABBITMQ", rabbitmq.DEFAULT_VERSION)
KAFKA_VERSION = os.environ.get("POISONPOLICY_TEST_KAFKA", kafka.DEFAULT_VERSION)
_PACKAGES = {
    "helm": "kubernetes-helm=4",
    "lua": "lua=5.1",
    "prometheus": "prometheus=2",
    "nginx": "nginx",
    "node": "nodejs=22",
}


def program(name):
    """The path of the machine's own program, or else of conda-forge's."""
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    return Path(found) if found else ensure_installed(name, _PACKAGES[name]) / name


if __name__ == "__main__":
    ensure_kubernetes()
    rabbitmq.ensure_rabbitmq(RABBITMQ_VERSION)
    kafka.ensure_kafka(KAFKA_VERSION)
    for name in _PACKAGES:
        program(name)
