import pytest

from tests.chaos.kafka_stage import KafkaStage
from tests.chaos.policies import Policy


@pytest.mark.parametrize(
    ("ordering", "overtakers"), [("None", ["ok accounts-2/0"]), ("Key", []), ("Strict", [])]
)
def test_the_ledger_names_a_record_that_a_real_sidecar_let_overtake(kafka, tmp_path, ordering, overtakers):
    by_account = {"orderingKey": {"header": "account"}} if ordering == "Key" else {}
    settings = {"topic": {"partitions": 1}, "ordering": ordering, "backoff": ["1s"]} | by_account
    stage = KafkaStage(tmp_path, [kafka], {"accounts": Policy(settings, mix=None)})
    bodies = ["flaky=1 accounts-1/0", "ok accounts-2/0", "ok accounts-3/1"]
    with stage.rig as rig:
        stage.ledger.confirm(stage.produce(rig.producer(), "accounts", bodies))
        rig.replica().start()
        rig.wait_handled(bodies)

    stage.read_apps()

    assert stage.ledger.audit().violations["out of order"] == overtakers
