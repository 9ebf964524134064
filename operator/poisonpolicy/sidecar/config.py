"""Reading one policy's folder: the keys of its Secret, as files. A broker's code is imported on first use."""

import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from poisonpolicy.api import settings as keys
from poisonpolicy.api.settings import InvalidSettingsError, Kafka, RabbitMQ, Settings

_LOGIN = (keys.USERNAME_KEY, keys.PASSWORD_KEY)
_TLS = (keys.CA_KEY, keys.CERTIFICATE_KEY, keys.PRIVATE_KEY_KEY)
_KEYS = frozenset((keys.SETTINGS_KEY, *_LOGIN, *_TLS))


@dataclass(frozen=True)
class Config:
    files: dict[str, bytes] = field(repr=False)
    settings: Settings[Any]
    # The `Endpoint` of the broker that the settings name.
    endpoint: Any


def read_config(folder: Path, current: Config | None) -> Config:
    """Returns `current` itself where nothing has changed."""
    try:
        files = _read_files(folder)
        if current and files == current.files:
            return current
        settings = Settings.from_json(files[keys.SETTINGS_KEY])
        reach = _kafka_endpoint if isinstance(settings.broker, Kafka) else _rabbitmq_endpoint
        return Config(files, settings, reach(settings.broker, folder, files))
    except KeyError as key:
        raise InvalidSettingsError(f"{folder / key.args[0]} is missing") from None
    except OSError as error:
        raise InvalidSettingsError(str(error)) from error
    except UnicodeDecodeError:
        raise InvalidSettingsError("the username, the password or a PEM file is not UTF-8") from None


def _read_files(folder: Path) -> dict[str, bytes]:
    """This runs every second, and pathlib would triple its cost."""
    files = {}
    for key in _KEYS.intersection(os.listdir(folder)):  # noqa: PTH208
        with open(f"{folder}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
            files[key] = file.read()
    return files


def _rabbitmq_endpoint(broker: RabbitMQ, folder: Path, files: dict[str, bytes]) -> object:
    from poisonpolicy.brokers.rabbitmq.link import Endpoint

    username, password = (files[key].decode() for key in _LOGIN)
    tls = _tls_context(folder, files) if broker.tls else None
    return Endpoint(broker.addresses, broker.vhost, username, password, tls)


def _kafka_endpoint(broker: Kafka, folder: Path, files: dict[str, bytes]) -> object:
    from poisonpolicy.brokers.kafka.endpoint import Endpoint

    if broker.tls:
        # Only a check: files that cannot be used must not replace settings that work.
        _tls_context(folder, files)
    username, password = (files[key].decode() if broker.sasl else None for key in _LOGIN)
    ca, certificate, key = (files[key].decode() if broker.tls and key in files else None for key in _TLS)
    return Endpoint(broker.addresses, broker.tls, broker.sasl, username, password, ca, certificate, key)


def _tls_context(folder: Path, files: dict[str, bytes]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=folder / keys.CA_KEY if keys.CA_KEY in files else None)
    if keys.CERTIFICATE_KEY in files:
        context.load_cert_chain(folder / keys.CERTIFICATE_KEY, folder / keys.PRIVATE_KEY_KEY)
    return context
