"""Reading one policy's folder: the keys of its Secret, as files."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from poisonpolicy.api import settings as keys
from poisonpolicy.api.settings import InvalidSettingsError, Settings
from poisonpolicy.brokers.rabbitmq.link import Endpoint

_REQUIRED = (keys.SETTINGS_KEY, keys.USERNAME_KEY, keys.PASSWORD_KEY)
_OPTIONAL = (keys.CA_KEY, keys.CERTIFICATE_KEY, keys.PRIVATE_KEY_KEY)


@dataclass(frozen=True)
class Config:
    files: dict[str, bytes] = field(repr=False)
    settings: Settings[Any]
    endpoint: Endpoint


def read_config(folder: Path, current: Config | None) -> Config:
    """Returns `current` itself where nothing has changed."""
    try:
        present = [*_REQUIRED, *(key for key in _OPTIONAL if (folder / key).exists())]
        files = {key: (folder / key).read_bytes() for key in present}
        if current and files == current.files:
            return current
        settings = Settings.from_json(files[keys.SETTINGS_KEY])
        broker = settings.broker
        username, password = (files[key].decode() for key in (keys.USERNAME_KEY, keys.PASSWORD_KEY))
        tls = _tls_context(folder, files) if broker.tls else None
    except OSError as error:
        raise InvalidSettingsError(str(error)) from error
    except UnicodeDecodeError:
        raise InvalidSettingsError("the username or the password is not UTF-8") from None
    return Config(files, settings, Endpoint(broker.addresses, broker.vhost, username, password, tls))


def _tls_context(folder: Path, files: dict[str, bytes]) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=folder / keys.CA_KEY if keys.CA_KEY in files else None)
    if keys.CERTIFICATE_KEY in files:
        context.load_cert_chain(folder / keys.CERTIFICATE_KEY, folder / keys.PRIVATE_KEY_KEY)
    return context
