import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import aio_pika
import aiohttp
import pytest
from confluent_kafka.admin import AdminClient

from poisonpolicy.sandbox.kubectl import Kubectl
from poisonpolicy.sandbox.operator import POISONPOLICY
from tests.support.process_table import alive, descendants, listening_addresses, names
from tests.support.waiting import eventually


@contextmanager
def started(directory, *options):
    """The process, and its sandbox.json. Any earlier one has another operator's pid."""
    path = directory / "sandbox.json"

    def description():
        if process.poll() is not None:
            pytest.fail(f"the sandbox exited with code {process.returncode}")
        try:
            found = json.loads(path.read_text())
        except FileNotFoundError:
            return None
        return found["operatorPid"] in descendants(process.pid) and found

    with subprocess.Popen([*POISONPOLICY, "sandbox", "--dir", directory, *options]) as process:
        try:
            yield process, eventually(description, timeout=180)
        finally:
            process.kill()


def refusal(directory):
    done = subprocess.run([*POISONPOLICY, "sandbox", "--dir", directory], capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


async def test_a_sandbox_serves_on_loopback_until_it_is_killed_and_runs_again_in_the_same_place(tmp_path):
    directory = tmp_path / "my sandbox"
    with started(directory) as (process, description):
        kubectl = Kubectl(Path(description["kubectl"]), Path(description["kubeconfig"]))
        kubectl("wait", "--for=condition=Ready", "messagebroker/rabbitmq", "--timeout=60s")
        async with await aio_pika.connect(description["amqpUrl"]) as connection:
            await (await connection.channel()).declare_exchange("seen-by-both")
        async with aiohttp.request("GET", f"{description['managementUrl']}/api/exchanges") as response:
            assert "seen-by-both" in {exchange["name"] for exchange in await response.json()}
        assert (directory / "sandbox.json").stat().st_mode & 0o077 == 0
        assert "already running" in refusal(directory)
        family = descendants(process.pid)
        assert {"etcd", "kube-apiserver", "beam.smp", "epmd"} <= names(family)
        assert "java" not in names(family) and "kafkaBootstrap" not in description
        assert {address.is_loopback for address in listening_addresses(family)} == {True}
        process.kill()
    eventually(lambda: not alive(family))

    with started(directory) as (process, _):
        family = descendants(process.pid)
        os.kill(process.pid, signal.SIGTERM)
        assert process.wait(timeout=60) == 0
    eventually(lambda: not alive(family))
    assert not (directory / "sandbox.json").exists()


@pytest.mark.kafka
def test_with_kafka_a_sandbox_has_both_brokers_ready_on_loopback_and_leaves_no_process(tmp_path):
    with started(tmp_path / "my sandbox", "--kafka") as (process, description):
        kubectl = Kubectl(Path(description["kubectl"]), Path(description["kubeconfig"]))
        kubectl(
            "wait", "--for=condition=Ready", "messagebroker/kafka", "messagebroker/rabbitmq", "--timeout=90s"
        )
        assert (
            AdminClient({"bootstrap.servers": description["kafkaBootstrap"]}).list_topics(timeout=60).brokers
        )
        family = descendants(process.pid)
        assert {"java", "beam.smp"} <= names(family)
        assert {address.is_loopback for address in listening_addresses(family)} == {True}
        process.kill()
    eventually(lambda: not alive(family))


def test_a_sandbox_deletes_nothing_that_it_did_not_make(tmp_path):
    (tmp_path / "sandbox.json").write_text("mine")
    assert "was not made by a sandbox" in refusal(tmp_path)
    assert (tmp_path / "sandbox.json").read_text() == "mine"


def test_a_directory_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert f"Cannot use {tmp_path / 'file'}" in refusal(tmp_path / "file")
