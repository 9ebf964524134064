"""Three designs for poison messages, under crashes and under an outage.

Each gets 2,000 messages in a quorum queue, 32 in flight, 3 retries, and the same app, which takes 2.5 to
7.5 ms a message. The sidecar has its default backoff, crash limit and breaker. The other two are the plain
consumer: one leaves the counting to the queue's delivery limit, and one follows the classic recipe. Neither
has a backoff.

Crash: 5 of the messages kill the app and its consumer, and both are started again at once.
Outage: no message is poison, and the app answers 500 to everything for 10 s from the first one.

A round has the same messages in the same order for all three. A run ends when every message has been
handled or dead-lettered, and fails if that never happens.
"""

import random
import time

from benchmarks.support.contenders import Route, consumer_command
from benchmarks.support.figures import print_results
from tests.support.waiting import eventually

MESSAGES, KILLERS, IN_FLIGHT = 2000, 5, 32
OUTAGE_SECONDS = 10
LEAST_WORK_SECONDS, MOST_WORK_SECONDS = 0.0025, 0.0075


def ours(rig):
    rig.policy(concurrency=IN_FLIGHT, backoff=["1s", "10s", "1m"])
    return rig.replica(work_seconds=LEAST_WORK_SECONDS)


def plain(rig, design, **queue_arguments):
    rig.vhost.api("PUT", "vhosts", rig.vhost.name, body={})
    rig.vhost.put("exchanges", "shop", type="topic", durable=True)
    rig.vhost.declare("orders.dlq")
    rig.vhost.declare("orders", **queue_arguments)
    rig.vhost.bind("shop", "orders.*", "orders")
    replica = rig.replica(work_seconds=LEAST_WORK_SECONDS)
    route = Route(replica.app_port, rig.rabbitmq.amqp_port)
    options = ("--app-port", str(route.app_port), "--design", design)
    replica.sidecar.command = consumer_command("plain_consumer", rig, route, IN_FLIGHT, *options)
    return replica


def delivery_limit(rig):
    return plain(
        rig,
        "delivery-limit",
        delivery_limit=3,
        dead_letter_exchange="",
        dead_letter_routing_key="orders.dlq",
        dead_letter_strategy="at-least-once",
        overflow="reject-publish",
    )


def recipe(rig):
    return plain(rig, "recipe")


DESIGNS = {"poisonpolicy": ours, "Quorum delivery limit": delivery_limit, "Classic recipe": recipe}


def measure(bench, design, seed, killer_count=0, outage_seconds=0):
    chance = random.Random(seed)
    killers = {f"killpod {number}" for number in range(killer_count)}
    healthy = [
        f"slow={chance.uniform(0, MOST_WORK_SECONDS - LEAST_WORK_SECONDS):.4f} {number}"
        for number in range(bench.scaled(MESSAGES, at_least=100) - killer_count)
    ]
    bodies = [*healthy, *sorted(killers)]
    chance.shuffle(bodies)
    with bench.rig() as rig:
        replica = design(rig)
        rig.publish(bodies)
        replica.mode("fail" if outage_seconds else "")
        replica.start()
        began, dead = eventually(replica.calls)[0]["at"], set()

        def all_settled():
            if time.time() - began >= outage_seconds:
                replica.mode("")
            dead.update(letter.body.decode() for letter in rig.take("orders.dlq", 0))
            missing = set(bodies) - dead - set(replica.handled())
            assert not missing, f"{len(missing)} were neither handled nor dead-lettered"
            return True

        eventually(all_settled, timeout=180, interval=0.2)
        seconds, handled = time.time() - began, replica.handled()
        poison = {"Poison dead-lettered": len(dead & killers), "Crashes": replica.app.starts - 1}
    return {
        "Healthy dead-lettered": len(dead - killers),
        "Of those, never handled": len(dead - killers - set(handled)),
        **(poison if killers else {}),
        "Handled again": len(handled) - len(set(handled)),
        "Seconds": seconds,
    }


def run(bench):
    crash = bench.in_turn(DESIGNS, lambda design, seed: measure(bench, design, seed, killer_count=KILLERS))
    print_results("Crash", crash)
    outage = bench.in_turn(
        DESIGNS, lambda design, seed: measure(bench, design, seed, outage_seconds=OUTAGE_SECONDS)
    )
    print_results("Outage", outage)
