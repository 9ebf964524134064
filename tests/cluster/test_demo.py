import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from poisonpolicy.sandbox.operator import POISONPOLICY
from tests.support.process_table import alive, descendants, listening_addresses
from tests.support.waiting import eventually

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("options", "topology"),
    [
        pytest.param([], r"orders\.dlq +quorum", id="rabbitmq"),
        pytest.param(
            ["--kafka"], r"orders +3 *\n +orders\.checkout\.dlq ", id="kafka", marks=pytest.mark.kafka
        ),
    ],
)
def test_the_demo_tells_the_whole_story_from_a_wheel_outside_the_checkout(tmp_path, options, topology):
    installed, scratch = tmp_path / "installed", tmp_path / "scratch"
    scratch.mkdir()
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", installed, CHECKOUT], check=True
    )
    environment = os.environ | {"PYTHONPATH": str(installed), "TMPDIR": str(scratch)}

    def run(*command):
        return subprocess.run(
            command, env=environment, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True
        )

    assert (
        str(installed)
        in run(sys.executable, "-c", "import poisonpolicy; print(poisonpolicy.__file__)").stdout
    )
    story = run(sys.executable, installed / "bin/poisonpolicy", "demo", *options).stdout
    for expected in (
        topology,
        r"checkout-\S+ +app +poisonpolicy",
        r"no kubelet",
        r"46 orders +are good +200",
        r"NAME +READY +QUEUE +DEAD +RETRYING +BACKLOG +CONSUMERS +AGE\n +orders +True +orders +3 ",
        r"order-20 +rejected",
        r"order-30 +retries-exhausted",
        r"order-40 +crashed",
        r"47 paid \+ 3 dead-lettered = 50 published",
        r"orders has 3 dead letters, with 3 causes",
        r'"coupon": "RECURSIVE"',
        r"Replayed 2 of 3 dead letters",
        r"order-30 +200 *\n +order-40 +200",
        r"NAME +READY +DEAD .*\n +orders +True +0 ",
    ):
        assert re.search(expected, story), story
    assert list(scratch.iterdir()) == []


def test_ctrl_c_leaves_no_process_and_no_file_behind(tmp_path):
    with subprocess.Popen(
        [*POISONPOLICY, "demo"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as demo:
        try:
            assert any("Published" in line for line in demo.stdout)
            family = descendants(demo.pid)
            assert {address.is_loopback for address in listening_addresses(family)} == {True}
            # As a terminal does: to the whole foreground group.
            os.killpg(demo.pid, signal.SIGINT)
            rest = demo.stdout.read()
            assert demo.wait() == 130, rest
        finally:
            demo.kill()
    assert "Traceback" not in rest
    eventually(lambda: not alive(family))
    assert list(tmp_path.iterdir()) == []
