"""The HTTP contract, against the servers and the SDK that apps are built on."""

import json
import os
import sys
from pathlib import Path

import pika
import pytest

from tests.support.programs import program
from tests.support.replica import Container
from tests.support.rig import decoded, numbered
from tests.support.waiting import eventually

MODULE = "tests.support.cloudevents_app"
PYTHON_SERVERS = {
    "uvicorn": lambda port: ["uvicorn", f"{MODULE}:asgi", "--port", port, "--lifespan", "off"],
    "gunicorn": lambda port: ["gunicorn", f"{MODULE}:wsgi", "--bind", f"127.0.0.1:{port}", "--workers", "3"],
    "gunicorn threads": lambda port: [
        *PYTHON_SERVERS["gunicorn"](port),
        "--threads",
        "4",
        "--max-requests",
        "50",
    ],
}

# Like many small Node apps, it takes any request for a message, and dies of one that it cannot parse.
NODE = """
const fs = require('fs');
const server = require('http').createServer((request, response) => {
  const chunks = [];
  request.on('data', chunk => chunks.push(chunk)).on('end', () => {
    const data = JSON.parse(Buffer.concat(chunks));
    if (data.includes('kill')) process.exit(1);
    response.statusCode = data.includes('fail') ? 500 : 200;
    if (response.statusCode == 200) fs.appendFileSync(process.env.EVENTS, JSON.stringify({data}) + '\\n');
    response.write('in ');
    response.end('chunks');
  });
});
server.maxRequestsPerSocket = 7;
server.listen(+process.argv[1], '127.0.0.1');
"""

NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; error_log stderr;
events {{}}
http {{
  client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
  uwsgi_temp_path {folder}; scgi_temp_path {folder};
  log_format status $status; access_log {folder}/events.jsonl status;
  keepalive_requests 7; client_max_body_size 1m;
  server {{ listen 127.0.0.1:{port}; location / {{ return 204; }} }}
}}
"""


def serve(replica, command):
    """Start the replica with another app. Returns a function that reads what the app has recorded."""
    events = replica.folder / "events.jsonl"
    events.touch()
    env = os.environ | {
        "EVENTS": str(events),
        "PYTHONPATH": str(Path(__file__).parents[3]),
        "HOME": str(replica.folder),
    }
    replica.app = Container("app", command, replica.folder, env)
    replica.start()
    return lambda: [json.loads(line) for line in events.read_text().split("\n")[:-1]]


def python_server(name, replica):
    return [sys.executable, "-m", *PYTHON_SERVERS[name](str(replica.app_port))]


def raw(**properties):
    return b"".join(pika.BasicProperties(**properties).encode())


@pytest.mark.parametrize("server", [*PYTHON_SERVERS, "node"])
def test_healthy_messages_are_handled_and_only_poison_is_dead_lettered_behind(rig, server):
    rig.policy(maxRetries=1)
    healthy = numbered("ok", 300)
    bodies = [
        json.dumps(body) for body in [*healthy[:100], "fail", *healthy[100:200], "kill", *healthy[200:]]
    ]
    # More headers than any of these servers would take.
    rig.publish(bodies, raw(headers={f"h{number}": "é" * 20 for number in range(300)}))
    replica = rig.replica()
    node = server == "node"
    events = serve(
        replica,
        [program("node"), "-e", NODE, str(replica.app_port)] if node else python_server(server, replica),
    )

    eventually(lambda: {event["data"].strip('"') for event in events()} == set(healthy), timeout=120)

    dead = {letter.body: decoded(letter).headers for letter in rig.take("orders.dlq", 2)}
    assert dead.keys() == {b'"fail"', b'"kill"'}
    assert dead[b'"fail"']["x-poison-error"] == "HTTP 500: in chunks"
    assert rig.finish() == {}


def test_nginx_closing_keep_alives_costs_nothing_and_its_early_413_is_a_rejection(rig):
    rig.policy(maxRetries=0)
    rig.publish([*numbered("ok", 300), b"x" * 12_000_000])
    replica = rig.replica()
    (replica.folder / "nginx.conf").write_text(NGINX.format(folder=replica.folder, port=replica.app_port))
    statuses = serve(replica, [program("nginx"), "-e", "stderr", "-c", replica.folder / "nginx.conf"])

    (dead,) = rig.take("orders.dlq", 1)

    headers = decoded(dead).headers
    assert (len(dead.body), headers["x-poison-reason"]) == (12_000_000, "rejected")
    assert headers["x-poison-error"].startswith("HTTP 413: <html> <head>")
    eventually(lambda: statuses().count(204) == 300)
    assert replica.metric("suspected_total") == 0


def test_the_cloudevents_sdk_reads_every_attribute(rig):
    rig.policy()
    replica = rig.replica()
    events = serve(replica, python_server("uvicorn", replica))
    properties = raw(
        content_type="application/json", message_id='é "1" 100%', type="order.paid", timestamp=1700000000
    )

    rig.publish(['{"total": 5}'], properties, key="orders.größe")

    assert eventually(events) == [
        {
            "specversion": "1.0",
            "id": 'é "1" 100%',
            "source": "/namespaces/default/poisonpolicies/orders",
            "type": "order.paid",
            "subject": "orders.größe",
            "time": "2023-11-14 22:13:20+00:00",
            "datacontenttype": "application/json",
            "data": '{"total": 5}',
        }
    ]


def test_a_dapr_subscriber_gets_a_publishers_envelope_untouched_and_a_raw_payload_wrapped(rig):
    rig.policy(protocol="Dapr")
    replica = rig.replica()
    events = serve(replica, python_server("uvicorn", replica))
    envelope = {
        "specversion": "1.0",
        "id": "e-1",
        "source": "checkout",
        "type": "com.dapr.event.sent",
        "topic": "t",
    }

    rig.publish([json.dumps(envelope | {"data": {"total": 5}})], raw(content_type="text/plain"))
    rig.publish(['{"inner": {"specversion": "1.0"}}'], raw(message_id="raw-1"))

    eventually(lambda: len(events()) == 2)
    seen = {event["id"]: event for event in events()}
    assert seen["e-1"].items() >= (envelope | {"data": '{"total": 5}'}).items()
    assert (seen["raw-1"]["data"], seen["raw-1"]["topic"]) == ('{"inner": {"specversion": "1.0"}}', "shop")
