"""Real servers for tests to use as apps."""

import os
import shutil
from pathlib import Path

from poisonpolicy.sandbox.tools import ensure_installed

_PACKAGES = {"nginx": "nginx", "node": "nodejs=22"}


def program(name):
    """The path of the machine's own program, or else of conda-forge's."""
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    return Path(found) if found else ensure_installed(name, _PACKAGES[name]) / name
