"""Triage from kubectl: a replay against the broker's own shovel, and how long the plugin's verbs take.

A dead-letter queue holds 50,000 messages of 1 KiB. Both contenders move them all to the policy's due queue,
quorum to quorum, acking on confirm. The replay is timed from starting `kubectl poison replay` until it has
exited, and the shovel, which runs inside the broker, from its creation until the last message has arrived.
The verbs are timed as whole processes too, on the full queue, except for the peek at a queue of 100.
"""

import json
import time

from benchmarks.support.figures import print_results, print_table, ratio, spread
from benchmarks.support.forwarding import RATE, cpu_meter
from benchmarks.support.on_call import OnCall
from tests.support.waiting import eventually

MESSAGES, BODY_BYTES = 50_000, 1024


def replay(on_call, name):
    on_call.poison("replay", name, "--yes")


def shovel(on_call, name):
    definition = {
        "src-uri": "amqp://",
        "src-queue": f"{name}.dlq",
        "dest-uri": "amqp://",
        "dest-exchange": f"{name}.poison",
        "dest-exchange-key": f"{name}.poison.due",
        "ack-mode": "on-confirm",
        "src-delete-after": "queue-length",
        "src-predeclared": True,
    }
    if on_call.sandbox.rabbitmq.version.startswith("3"):
        del definition["src-predeclared"]
    on_call.team.vhost.api("PUT", "parameters", "shovel", "/", name, body={"value": definition})


def measure_move(on_call, messages, contender):
    operator, broker = on_call.sandbox.operator.pid, on_call.sandbox.rabbitmq.pid
    with on_call.policy(messages, BODY_BYTES) as name, on_call.team.vhost.channel() as channel:
        due, began = f"{name}.poison.due", time.monotonic()
        with cpu_meter(operator, broker) as spent:
            contender(on_call, name)
            eventually(lambda: channel.queue_declare(due, passive=True).method.message_count == messages, 600)
        return {
            RATE: messages / (time.monotonic() - began),
            "Operator CPU, µs a message": spent[0] / messages * 1e6,
            "Broker CPU, µs a message": spent[1] / messages * 1e6,
        }


def measure_verbs(on_call, messages, rounds):
    with on_call.policy(messages, BODY_BYTES) as full, on_call.policy(100, BODY_BYTES) as small:
        assert json.loads(on_call.poison("why", full, "-o", "json").stdout)["matched"] == min(
            messages, 65_535
        )
        commands = {
            "`--help`": ["--help"],
            "`peek` at a queue of 100": ["peek", small],
            f"`why` over {messages:,}": ["why", full],
            f"`peek` at a queue of {messages:,}": ["peek", full],
        }
        return [
            [title, spread(on_call.seconds(*it) for _ in range(rounds))] for title, it in commands.items()
        ]


def run(bench):
    on_call, messages = OnCall(bench), bench.scaled(MESSAGES, at_least=1000)
    on_call.sandbox.rabbitmq.ctl("enable", "rabbitmq_shovel", program="rabbitmq-plugins")
    contenders = {"Replay": replay, "Shovel": shovel}
    results = bench.in_turn(contenders, lambda contender, _: measure_move(on_call, messages, contender))
    print_results("Mover", results)
    print(f"\nThe replay runs at {ratio(results['Replay'], results['Shovel'], RATE)} of the shovel's rate.")
    print_table(["Command", "Seconds"], measure_verbs(on_call, messages, bench.rounds))
