"""The sidecar on Kafka: against a hand-written consumer, `Key` against `Strict`, and its footprint.

The method is that of `sidecar`: a filled topic is drained into nginx, and a run counts only if nginx's log
has every record. Records are 1 KiB with 4 headers and one of 1,000 keys, and both consumers have 32 in
flight, over 6 partitions with no ordering. The plain consumer commits after each batch of up to 2,000.
The sidecar also runs under `Strict`, its default, which has one record of each partition in flight.

For the orderings there is one partition, 64 may be in flight, and nginx takes 10 ms over each record.
Start-up and idle CPU are measured as in `footprint`, on a broker that lets a new group begin at once.

Then, once, one sidecar drains a backlog of 1,000,000 records, and its RSS is read after each tenth.
"""

import sys
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

from benchmarks.footprint import print_rss_by_tenths, print_start_and_idle
from benchmarks.support.contenders import SIDECAR, Forwarder
from benchmarks.support.figures import print_results, ratio
from benchmarks.support.forwarding import CPU, RATE, drain
from benchmarks.support.nginx import NUMBER_DIGITS, open_nginx
from poisonpolicy.sandbox.kafka import Kafka
from tests.support.kafka_rig import KafkaRig
from tests.support.programs import KAFKA_VERSION
from tests.support.replica import Container

PLAIN = "aiokafka and aiohttp"
KEYS = 1000
HANDLER_MS = 10
LONG_RUN_RECORDS = 1_000_000
_RUNS = count()


@dataclass(frozen=True)
class Shape:
    records: int = 30_000
    partitions: int = 6
    in_flight: int = 32
    ordering: str = "None"
    kind: str = "usual"

    def publish(self, rig, numbers):
        producer, topic = rig.producer(), rig.names().topic
        for serial in numbers:
            headers = {"number": f"{serial:0{NUMBER_DIGITS}}", "kind": self.kind}
            headers |= {f"extra-{index}": f"some-value-{index}" for index in range(2)}
            producer.produce(topic, b"x" * 1024, f"key-{serial % KEYS}", headers=headers)
            if serial % 10_000 == 0:
                producer.flush(120)
        assert producer.flush(120) == 0


ORDERINGS = {
    "Key": Shape(records=15_000, partitions=1, in_flight=64, ordering="Key", kind="slow"),
    "Strict": Shape(records=300, partitions=1, in_flight=64, ordering="Strict", kind="slow"),
}


def sidecar(rig, app_port, _shape):
    replica = rig.replica()
    replica.app_port = app_port
    replica.mount("orders", rig.secrets["orders"])
    return Forwarder(replica.sidecar, replica.port)


def plain(rig, app_port, shape):
    names, ((host, port),) = rig.names(), rig.endpoint.addresses
    command = [sys.executable, "-m", "benchmarks.support.plain_kafka_consumer"]
    command += ["--bootstrap", f"{host}:{port}", "--topic", names.topic, "--group", names.group]
    command += ["--app-port", str(app_port), "--in-flight", str(shape.in_flight)]
    return Forwarder(Container("plain", command, rig.folder))


CONTENDERS = {SIDECAR: sidecar, PLAIN: plain}


def run(bench):
    kafka = bench.servers.enter_context(Kafka(bench.folder / "kafka", version=KAFKA_VERSION, jvm=["-Xmx1g"]))

    @contextmanager
    def staged(bench, contender, shape):
        (folder := bench.folder / f"kafka-run-{next(_RUNS)}").mkdir()
        with KafkaRig(kafka.endpoint, folder) as rig, open_nginx(folder, HANDLER_MS) as nginx:
            topic = {"partitions": shape.partitions, "sessionTimeout": "10s"}
            rig.policy(topic=topic, concurrency=shape.in_flight, ordering=shape.ordering)
            yield rig, nginx, contender(rig, nginx.port, shape)

    def forward(contender, shape):
        numbers = range(bench.scaled(shape.records, at_least=100))
        with staged(bench, contender, shape) as (rig, nginx, forwarder):
            shape.publish(rig, numbers)
            return drain(forwarder, nginx, numbers)

    runs = {name: (contender, Shape()) for name, contender in CONTENDERS.items()}
    runs[f"{SIDECAR}, Strict"] = sidecar, Shape(ordering="Strict")
    found = bench.in_turn(runs, lambda each, _: forward(*each))
    print_results("Contender", found)
    print(f"\nRecords a CPU-second, sidecar to plain: {ratio(found[PLAIN], found[SIDECAR], CPU)}")
    print(f"Rate, sidecar to plain: {ratio(found[SIDECAR], found[PLAIN], RATE)}")

    found = bench.in_turn(ORDERINGS, lambda shape, _: forward(sidecar, shape))
    print_results("Ordering", found)
    print(f"\nRate, Key to Strict: {ratio(found['Key'], found['Strict'], RATE)}")

    print_start_and_idle(bench, CONTENDERS, Shape(), staged)

    tenth = bench.scaled(LONG_RUN_RECORDS // 10, at_least=100)
    with staged(bench, sidecar, Shape()) as (rig, nginx, forwarder):
        Shape().publish(rig, range(10 * tenth))
        print_rss_by_tenths("Records", nginx, forwarder, tenth)
