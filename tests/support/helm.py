"""The real helm, with no way to any cluster but the one that it is given."""

import subprocess
from pathlib import Path

from tests.support.programs import program

CHART = Path(__file__).parents[2] / "manifests/chart"


def helm(home, *arguments):
    command = [program("helm"), *arguments]
    done = subprocess.run(command, env={"HOME": home}, capture_output=True, text=True, timeout=180)
    if done.returncode != 0:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout
