import signal
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings

from poisonpolicy.sandbox.rabbitmq import RabbitMQ
from tests.support.kafka_rig import KafkaRig
from tests.support.programs import KAFKA_VERSION, RABBITMQ_VERSION
from tests.support.rig import open_rig
from tests.support.secure_kafka import SecureKafka

# They need the machine's own promtool: see `make alerts`.
collect_ignore = ["alerts"]

# The same examples on every run, and no deadline: a loaded machine must not fail a test.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A shell starts background jobs with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """So that `-m "not kafka"` starts no Kafka."""
    for item in items:
        if "kafka_version" in item.fixturenames:
            item.add_marker("kafka")


@pytest.fixture(scope="session")
def rabbitmq_version():
    return RABBITMQ_VERSION


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory, rabbitmq_version):
    """One broker for the whole run. A test that stops it must start it again."""
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), version=rabbitmq_version) as server:
        yield server


@pytest.fixture
def rabbitmq_rig(rabbitmq, tmp_path):
    with open_rig(rabbitmq, tmp_path, f"sidecar-{uuid4().hex[:8]}") as rig:
        yield rig


@pytest.fixture(scope="session")
def kafka_version():
    return KAFKA_VERSION


@pytest.fixture(scope="session")
def kafka(tmp_path_factory, kafka_version):
    """One node for the whole run, so names must be a test's own. A test that stops it must start it again."""
    with SecureKafka(tmp_path_factory.mktemp("kafka"), version=kafka_version) as server:
        yield server


@pytest.fixture
def kafka_rig(kafka, tmp_path):
    with KafkaRig(kafka.endpoint, tmp_path) as rig:
        yield rig
