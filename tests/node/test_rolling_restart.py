from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from tests.support.waiting import eventually, repeating


def seconds_to_drain(kubectl, pod):
    """Follow a pod's logs to their end: how long after the app's SIGTERM had the sidecar drained?"""
    lines = kubectl("logs", pod, "--follow", "--all-containers", "--timestamps").splitlines()
    [terminated], [drained] = (
        [datetime.fromisoformat(line.split()[0]) for line in lines if word in line]
        for word in ("terminated", "drained")
    )
    return (drained - terminated).total_seconds()


def test_a_rolling_restart_under_load_dead_letters_nothing_and_loses_nothing(workload, record_property):
    # One charge of any kind would dead-letter a message.
    workload.apply_policy(max_retries=0, maxCrashes=1)
    workload.deploy(replicas=2)
    workload.wait_for_rollout()
    sent, drains = [], []

    def send():
        sent.append(f"slow {len(sent)}")
        publish(sent[-1])

    def busy_pods():
        names = {pod["metadata"]["name"] for pod in workload.pods()}
        return len(names) == 2 and names <= {each["pod"] for each in workload.receipts()} and names

    with workload.publisher() as publish, repeating(send, 0.04):
        for _ in range(2):
            pods = eventually(busy_pods, timeout=90, interval=0.3)
            with ThreadPoolExecutor() as pool:
                following = [pool.submit(seconds_to_drain, workload.kubectl, pod) for pod in pods]
                workload.kubectl("rollout", "restart", f"deployment/{workload.name}")
                workload.wait_for_rollout()
            drains += [each.result() for each in following]
        eventually(busy_pods, timeout=90, interval=0.3)

    workload.wait_until_handled(*sent)
    eventually(lambda: workload.counts() == {}, timeout=60, interval=0.3)
    # A suspect may be left: one that the app had handled when its reply was cut, and that was running again.
    assert workload.stop_and_count().keys() <= {f"{workload.queue}.poison.suspects"}
    record_property(
        "Seconds from the app's SIGTERM to a drained sidecar", [round(each, 2) for each in drains]
    )
