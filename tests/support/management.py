"""A virtual host as a person with the management UI sees and changes it."""

import json
import urllib.error
import urllib.request
from base64 import b64encode
from contextlib import contextmanager
from urllib.parse import quote

import pika


class Vhost:
    def __init__(self, rabbitmq, name):
        self.rabbitmq = rabbitmq
        self.name = name

    def api(self, method, *path, body=None, query=""):
        """Return the reply, or None for a 404."""
        server = self.rabbitmq
        login = b64encode(f"{server.username}:{server.password}".encode()).decode()
        segments = "/".join(quote(it, safe="") for it in path)
        request = urllib.request.Request(
            f"http://127.0.0.1:{server.management_port}/api/{segments}?{query}",
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Basic {login}", "Content-Type": "application/json"},
            method=method,
        )
        try:
            with urllib.request.urlopen(request, timeout=60) as response:
                return json.loads(response.read() or "{}")
        except urllib.error.HTTPError as error:
            with error:
                if error.code == 404:
                    return None
                raise AssertionError(f"{method} {path}: {error.read()}") from error

    def put(self, kind, name, **body):
        self.api("PUT", kind, self.name, name, body=body)

    def delete(self, kind, name):
        assert self.api("DELETE", kind, self.name, name) is not None

    def names(self, kind):
        return {it["name"] for it in self.api("GET", kind, self.name, query="disable_stats=true")}

    def users(self):
        return {it["name"] for it in self.api("GET", "users")}

    def declare(self, queue, kind="quorum", **arguments):
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        self.put("queues", queue, durable=True, arguments={"x-queue-type": kind} | arguments)

    def bind(self, exchange, key, queue):
        self.api("POST", "bindings", self.name, "e", exchange, "q", queue, body={"routing_key": key})

    def bindings(self, queue):
        """Those from exchanges that are neither the default nor private."""
        listed = self.api("GET", "queues", self.name, queue, "bindings") or []
        return {
            (it["source"], it["routing_key"])
            for it in listed
            if it["source"] and ".poison" not in it["source"]
        }

    @contextmanager
    def channel(self, username=None, password=None, **client_properties):
        server = self.rabbitmq
        credentials = pika.PlainCredentials(username or server.username, password or server.password)
        parameters = pika.ConnectionParameters(
            "127.0.0.1", server.amqp_port, self.name, credentials, client_properties=client_properties or None
        )
        with pika.BlockingConnection(parameters) as connection:
            channel = connection.channel()
            channel.confirm_delivery()
            yield channel

    def publish(self, exchange, key, count=1):
        """Raise unless each message is routed and confirmed."""
        with self.channel() as channel:
            for number in range(count):
                channel.basic_publish(
                    exchange, key, b"%d" % number, pika.BasicProperties(delivery_mode=2), True
                )

    def ready(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count

    def fail_all(self, queue, *, requeue):
        """Reject whatever `queue` delivers until it is empty, and return the number of deliveries."""
        deliveries = 0
        with self.channel() as channel:
            while (delivery := channel.basic_get(queue)[0]) is not None:
                deliveries += 1
                channel.basic_reject(delivery.delivery_tag, requeue=requeue)
        return deliveries
