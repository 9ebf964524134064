"""Kafka policies on the sandbox, and their topics as the cluster has them."""

from itertools import count

from confluent_kafka import TopicCollection
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from tests.support.kafka_rig import patiently
from tests.support.policies import SIDECAR, Team, policy, secret
from tests.support.waiting import eventually


class KafkaTeam(Team):
    """A namespace. All tests share one cluster, so `own` makes names that are this test's."""

    def __init__(self, sandbox, kubectl, rig, host=None):
        super().__init__(sandbox, kubectl)
        self.rig = rig
        self._host = host or self
        self._edits = count()

    def own(self, name):
        return f"{self.rig.prefix}-{name}"

    def connect(self, endpoint, name="kafka", access=()):
        self.kubectl.apply(*self.manifests(endpoint, name, access))

    def manifests(self, endpoint, name, access=()):
        """A MessageBroker that signs in as `endpoint` does, and its Secret."""
        spec = {"addresses": [f"{host}:{port}" for host, port in endpoint.addresses], "tls": endpoint.tls}
        fields, keys = self.login_of(endpoint)
        if endpoint.ca:
            fields, keys = [*fields, "caSecret"], keys | {"ca.crt": endpoint.ca}
        spec |= {field: {"name": name} for field in fields}
        spec |= {"saslMechanism": endpoint.sasl.value} if endpoint.sasl else {}
        broker = policy(name) | {"kind": "MessageBroker", "spec": {"kafka": spec, "access": list(access)}}
        return [secret(name, **keys), broker] if keys else [broker]

    @staticmethod
    def login_of(endpoint):
        """The fields that must name a Secret, and its keys."""
        if endpoint.sasl:
            return ["credentialsSecret"], {"username": endpoint.username, "password": endpoint.password}
        if endpoint.certificate:
            keys = {"tls.crt": endpoint.certificate, "tls.key": endpoint.private_key}
            return ["clientCertificateSecret"], keys
        return [], {}

    def policy(self, name, topic=None, broker="kafka", **spec):
        return policy(
            name,
            broker={"name": broker, "namespace": self._host.namespace},
            topic={"name": self.own("orders"), "group": self.own(name)} | (topic or {}),
            **{"consumer": SIDECAR} | spec,
        )

    def apply(self, name, reason="Reconciled", **spec):
        self.kubectl.apply(self.policy(name, **spec))
        return self.wait(name, reason)

    def grant(self, *access):
        """Any edit of the broker also makes the operator look at every policy, without its usual wait."""
        edit = {"namespaces": [f"edit-{next(self._edits)}"], "topics": ["*"], "groups": ["*"]}
        self.kubectl.patch("mb", "kafka", {"spec": {"access": [*access, edit]}})
        self.wait("kafka", kind="mb")

    def topics(self):
        return {it for it in patiently(self.rig.admin.list_topics).topics if it.startswith(self.rig.prefix)}

    def described(self, topic):
        return patiently(lambda: self.rig.admin.describe_topics(TopicCollection([topic]))[topic].result())

    def config(self, topic):
        resource = ConfigResource("topic", topic)
        entries = patiently(lambda: self.rig.admin.describe_configs([resource])[resource].result())
        return {name: it.value for name, it in entries.items()}

    def create(self, topic, partitions=1, config=None):
        self.rig.admin.create_topics([NewTopic(topic, partitions, config=config or {})])[topic].result()
        self.config(topic)

    def configure(self, topic, config):
        entries = [ConfigEntry(*it, incremental_operation=AlterConfigOpType.SET) for it in config.items()]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        self.rig.admin.incremental_alter_configs([resource])[resource].result()

    def delete(self, topic):
        before = str(self.described(topic).topic_id)
        self.rig.admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.topics() or str(self.described(topic).topic_id) != before)
