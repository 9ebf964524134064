"""How soon a consumer starts, and what it costs while it has nothing to do.

One message waits in a quorum queue. Start-up is the time from spawning the process until nginx has answered
that message. After a second's rest, CPU is measured over 10 idle seconds that include one scrape of the
metrics.
"""

import time

from benchmarks.support.contenders import MAIN_CONTENDERS
from benchmarks.support.figures import print_results
from benchmarks.support.forwarding import RSS, Shape, cpu_seconds, peak_rss_mib, running, wait_for_all
from benchmarks.support.nginx import open_nginx

IDLE_SECONDS = 10


def measure(bench, contender):
    shape, idle_seconds = Shape(), bench.scaled(IDLE_SECONDS)
    with bench.rig() as rig, open_nginx(rig.folder) as nginx:
        shape.apply(rig)
        shape.publish(rig, [0])
        forwarder = contender(rig, nginx.port, shape)
        spawned_at = time.time()
        with running(forwarder) as pid:
            handled_at = wait_for_all(nginx, [0])[0]
            time.sleep(1)
            before = cpu_seconds(pid)
            forwarder.scrape()
            time.sleep(idle_seconds)
            return {
                "Seconds to the first message": handled_at - spawned_at,
                "Idle CPU, % of a core": (cpu_seconds(pid) - before) / idle_seconds * 100,
                RSS: peak_rss_mib(pid),
            }


def run(bench):
    print_results("Contender", bench.in_turn(MAIN_CONTENDERS, lambda contender, _: measure(bench, contender)))
