"""What is particular to RabbitMQ, or needs just any broker. tests/brokers/contract has what all must do."""

import pytest


@pytest.fixture
def rig(rabbitmq_rig):
    return rabbitmq_rig
