"""Changing what a sidecar finds: its settings, its login, and its group's commits."""

from contextlib import closing
from dataclasses import replace

from confluent_kafka import TopicPartition

from poisonpolicy.api import settings as keys
from poisonpolicy.api.settings import SETTINGS_KEY, Settings
from tests.support.kafka_rig import patiently


def edit_broker(rig, **fields):
    """Returns the policy's Secret."""
    settings = Settings.from_json(rig.secrets["orders"][SETTINGS_KEY])
    settings = replace(settings, broker=replace(settings.broker, **fields))
    rig.secrets["orders"] = rig.secrets["orders"] | {SETTINGS_KEY: settings.to_json().encode()}
    return rig.secrets["orders"]


def commit(rig, offset, metadata, partition=0):
    names = rig.names()
    with closing(rig.consumer(names.group)) as consumer:
        offsets = [TopicPartition(names.topic, partition, offset, metadata)]
        patiently(lambda: consumer.commit(offsets=offsets, asynchronous=False))


def log_in(rig, kafka, endpoint):
    names = rig.names()
    kafka.allow("alice", "group", names.group, "read")
    kafka.allow("alice", "topic", names.topic, "read")
    kafka.allow("alice", "topic", names.replay_topic, "read")
    kafka.allow("alice", "topic", names.dead_letter_topic, "write")
    files = {
        keys.USERNAME_KEY: endpoint.username,
        keys.PASSWORD_KEY: endpoint.password,
        keys.CA_KEY: endpoint.ca,
        keys.CERTIFICATE_KEY: endpoint.certificate,
        keys.PRIVATE_KEY_KEY: endpoint.private_key,
    }
    rig.secrets["orders"] |= {name: text.encode() for name, text in files.items() if text}
    return edit_broker(rig, addresses=endpoint.addresses, tls=endpoint.tls, sasl=endpoint.sasl)
