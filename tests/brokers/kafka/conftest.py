import pytest


@pytest.fixture
def rig(kafka_rig):
    return kafka_rig
