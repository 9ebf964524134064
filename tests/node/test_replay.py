from tests.node.workload import kubectl_poison
from tests.support.waiting import eventually


def test_the_plugin_shows_dead_letters_and_replays_them_once_the_fix_is_out(workload):
    bugs = [f"bug {number}" for number in range(3)]
    workload.apply_policy(max_retries=1)
    workload.publish(*bugs, "good")
    workload.deploy()
    eventually(lambda: workload.counts() == {f"{workload.queue}.dlq": 3}, timeout=90, interval=0.3)
    shown = kubectl_poison(workload.kubectl, "peek", workload.name)
    assert all(body in shown for body in bugs), shown

    workload.kubectl("set", "env", f"deployment/{workload.name}", "FIXED=1")
    workload.wait_for_rollout()
    eventually(lambda: len(workload.pods()) == 1, timeout=90, interval=0.3)
    kubectl_poison(workload.kubectl, "replay", workload.name, "--all", "--yes")
    workload.wait_until_handled(*bugs, "good")
    assert workload.stop_and_count() == {}
    assert len(workload.receipts()) == 4
