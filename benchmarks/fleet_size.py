"""One operator and one broker at 100 and at 1,000 policies with a consumer, and at 100 and 200 without.

A policy with a consumer is 7 quorum queues and a user. One without is 2 quorum queues and a broker policy.
No pod runs. Each fleet has a new sandbox, runs once whatever `--rounds` says, and goes through these stages:

- Apply: from starting kubectl until a watch has shown all as Ready. The broker must then list every object.
  Meanwhile the webhook is called 20 times a second, on one connection, timed from request to answer.
- Restart: from starting the process until its metrics show every policy ready and counted.
- Idle: CPU time over 80 s, or 20 s for fleets of up to 200, which is two drift checks. Metrics are scraped
  every 15 s. Writes are those in the API server's audit log, less the Lease's, and any request but a GET
  that passes a proxy to the management API, from before the restart until after this stage.
- Dead letters: one each for 20 policies, a second apart, from the broker's confirm until the watch shows it.
- New policies: a second apart for as long as the idle stage, so that some meet a drift check. Each is timed
  from starting kubectl until the watch shows it Ready.
"""

import time
from functools import partial
from statistics import quantiles

from benchmarks.support.admission import admitting, percent_within_10_ms
from benchmarks.support.figures import print_table, spread
from benchmarks.support.fleet import LONGEST_WAIT_SECONDS, RabbitMQFleet, manifests, open_fleet
from benchmarks.support.forwarding import cpu_meter, peak_rss_mib
from tests.support.audit import AuditLog
from tests.support.policies import COUNTS
from tests.support.waiting import eventually

FLEETS = [
    *((size, "with a consumer", manifests) for size in (100, 1000)),
    *((size, "with no consumer", partial(manifests, consumer=False)) for size in (100, 200)),
]
SCRAPE_SECONDS = 15
DEAD_LETTERS = 20


def percentiles(title, milliseconds):
    cuts = quantiles(milliseconds, n=100, method="inclusive")
    return {f"{title}, p{it}, ms": [cuts[it - 1]] for it in (50, 99)}


def applying(fleet, policies):
    sandbox = fleet.sandbox
    with (
        admitting(sandbox) as calls,
        cpu_meter(sandbox.operator.pid, fleet.broker.pid) as spent,
    ):
        seconds = fleet.seconds_to_ready(policies)
    fleet.check()
    return {
        "Apply to Ready, s": [seconds],
        "Meanwhile, the operator's CPU, s": spent[:1],
        "Meanwhile, the broker's CPU, s": spent[1:],
        **percentiles("Meanwhile, admission", calls),
        "Meanwhile, admissions within 10 ms in the webhook, %": [percent_within_10_ms(fleet.team.metrics())],
        "Meanwhile, the operator's peak RSS, MiB": [peak_rss_mib(sandbox.operator.pid)],
    }


def restarting(fleet):
    def all_are_counted():
        samples = [line.split() for line in fleet.team.metrics().splitlines()]
        ready = sum(it[0].startswith("poisonpolicy_policy_ready{") and it[1] == "1.0" for it in samples)
        counted = sum(it[0].startswith("poisonpolicy_policy_dead_letters{") for it in samples)
        return ready == counted == len(fleet.policies)

    began = time.monotonic()
    fleet.sandbox.operator.start()
    eventually(all_are_counted, LONGEST_WAIT_SECONDS, interval=0.5)
    return {"Restart, s": [time.monotonic() - began]}


def two_drift_checks(fleet):
    return 20 if len(fleet.policies) <= 200 else 80


def idling(fleet):
    operator, broker = fleet.sandbox.operator.pid, fleet.broker.pid
    seconds = two_drift_checks(fleet)
    with cpu_meter(operator, broker) as spent:
        for passed in range(0, seconds, SCRAPE_SECONDS):
            fleet.team.metrics()
            time.sleep(min(SCRAPE_SECONDS, seconds - passed))
    return {
        "Idle, the operator's % of a core": [spent[0] / seconds * 100],
        "Idle, the broker's % of a core": [spent[1] / seconds * 100],
        "Since the restart, the operator's peak RSS, MiB": [peak_rss_mib(operator)],
        "The broker's peak RSS, MiB": [peak_rss_mib(broker)],
    }


def restarting_and_idling(fleet):
    sandbox = fleet.sandbox
    fleet.prepare_to_idle()

    def settled():
        # A queue that was listed while it started has no count until the next listing.
        return all(it["status"].keys() >= COUNTS for it in fleet.kubectl.get("pp")["items"])

    eventually(settled, LONGEST_WAIT_SECONDS, interval=2)
    assert sandbox.operator.stop() == 0
    audit = AuditLog(sandbox.control_plane.audit_log, sandbox.operator.username)
    before = len(fleet.write_flags())
    figures = restarting(fleet) | idling(fleet)
    write_flags = fleet.write_flags()[before:]
    assert write_flags and audit.writes(resource="leases")
    return figures | {
        "Writes to Kubernetes, restarting and idle": [
            len(audit.writes()) - len(audit.writes(resource="leases"))
        ],
        "Writes to the broker, restarting and idle": [sum(write_flags)],
    }


def dead_lettering(fleet):
    confirmed_at = {}
    for manifest in fleet.policies[:: max(len(fleet.policies) // DEAD_LETTERS, 1)][:DEAD_LETTERS]:
        name = manifest["metadata"]["name"]
        fleet.dead_letter(name)
        confirmed_at[name] = time.monotonic()
        time.sleep(1)
    shown_at = fleet.watch.dead_letters_at
    fleet.watch.wait(shown_at, confirmed_at)
    assert shown_at.keys() == confirmed_at.keys()
    return {"A dead letter in status, s": [max(shown_at[it] - at, 0) for it, at in confirmed_at.items()]}


def adding(fleet, make):
    seconds, until = [], time.monotonic() + two_drift_checks(fleet)
    while time.monotonic() < until:
        seconds.append(fleet.seconds_to_ready(make([len(fleet.policies)])))
        time.sleep(1)
    fleet.check()
    return {"One new policy Ready, s": seconds}


def measure(bench, kind, size, make):
    """`make` gives the manifests for some numbers."""
    with open_fleet(bench, kind) as fleet:
        return (
            applying(fleet, make(range(size)))
            | restarting_and_idling(fleet)
            | dead_lettering(fleet)
            | adding(fleet, make)
        )


def compare(bench, kind, fleets):
    """Each fleet is a size, the words for its policies, and what makes them."""
    titles, results = [], []
    for size, words, make in fleets:
        scaled = bench.scaled(size, at_least=2)
        titles.append(f"{scaled:,} {words}")
        results.append(measure(bench, kind, scaled, make))
    print_table(["Policies", *titles], [[row, *(spread(it[row]) for it in results)] for row in results[0]])


def run(bench):
    compare(bench, RabbitMQFleet, FLEETS)
