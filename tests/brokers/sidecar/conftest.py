from uuid import uuid4

import pytest

from tests.support.rig import open_rig


@pytest.fixture
def rig(rabbitmq, tmp_path):
    with open_rig(rabbitmq, tmp_path, f"sidecar-{uuid4().hex[:8]}") as opened:
        yield opened
