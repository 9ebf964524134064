import time

from tests.node.workload import restarts, statuses
from tests.support.waiting import eventually


def test_a_message_that_gets_the_app_oom_killed_is_the_only_one_dead_lettered(workload):
    # They take long enough to be in flight when the app dies.
    neighbours = [f"slow {number}" for number in range(20)]
    workload.apply_policy(max_retries=0)
    workload.publish(*neighbours[:5], "huge", *neighbours[5:])
    workload.deploy()
    endings = set()

    def settled():
        for pod in workload.pods():
            if ended := statuses(pod).get("app", {}).get("lastState", {}).get("terminated"):
                endings.add((ended["exitCode"], ended["reason"]))
            # Any change makes the kubelet look again, which cuts some 10 s from each restart.
            workload.kubectl("annotate", "--overwrite", "pod", pod["metadata"]["name"], f"at={time.time()}")
        handled = {each["body"] for each in workload.receipts()}
        return handled == set(neighbours) and workload.counts() == {f"{workload.queue}.dlq": 1}

    eventually(settled, timeout=180, interval=0.7)
    assert (137, "OOMKilled") in endings
    assert [restarts(pod)["poisonpolicy"] for pod in workload.pods()] == [0]
    assert workload.stop_and_count()[f"{workload.queue}.dlq"] == 1
    body, headers = workload.dead_letter()
    assert (body, headers["x-poison-reason"], headers["x-poison-crashes"]) == (b"huge", "crashed", 2)
    eventually(lambda: workload.status().get("deadLetters") == 1, timeout=60, interval=0.3)
