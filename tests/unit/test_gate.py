"""When a message may run alone."""

import asyncio

from poisonpolicy.sidecar.gate import Gate


async def test_a_solo_run_waits_out_a_failure_that_comes_while_the_pod_clears():
    gate, loop = Gate(), asyncio.get_running_loop()

    def fail():
        gate.last_failure = loop.time()
        gate.leave()

    gate.enter(b"other")
    loop.call_soon(fail)
    async with gate.alone():
        assert not gate.running
        assert loop.time() - gate.last_failure > 0.19
