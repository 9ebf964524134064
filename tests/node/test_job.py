from tests.node.workload import statuses


def test_a_job_finishes_and_its_sidecar_exits_cleanly(workload):
    bodies = ["good 1", "good 2", "last"]
    workload.apply_policy(concurrency=1)
    workload.publish(*bodies)
    workload.start_job()
    workload.kubectl("wait", "--for=condition=Complete", f"job/{workload.name}", "--timeout=120s")
    [pod] = workload.pods()
    codes = {name: each["state"]["terminated"]["exitCode"] for name, each in statuses(pod).items()}
    assert codes == {"poisonpolicy": 0, "app": 0}
    assert [each["body"] for each in workload.receipts()] == bodies
    assert workload.counts() == {}
