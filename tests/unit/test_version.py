import subprocess

from poisonpolicy import __version__
from poisonpolicy.sandbox.operator import POISONPOLICY


def test_the_command_tells_its_release():
    assert subprocess.check_output([*POISONPOLICY, "--version"], text=True) == f"poisonpolicy {__version__}\n"
