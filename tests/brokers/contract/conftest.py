"""What the sidecar must do whatever the broker. Each test here runs on all of them."""

import pytest

BROKERS = ["rabbitmq", pytest.param("kafka", marks=pytest.mark.kafka)]


@pytest.fixture(params=BROKERS)
def rig(request):
    broker, _, queue_type = request.param.partition("-")
    rig = request.getfixturevalue(f"{broker}_rig")
    if queue_type:
        rig.queue_type = queue_type
    return rig


on_classic_queues_too = pytest.mark.parametrize("rig", [*BROKERS, "rabbitmq-classic"], indirect=True)
