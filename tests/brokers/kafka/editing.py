"""Changing what a sidecar finds: its settings, and its group's commits."""

from contextlib import closing
from dataclasses import replace

from confluent_kafka import TopicPartition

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
