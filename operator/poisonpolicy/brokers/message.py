"""A message as the app gets it, whichever broker it came from."""

from collections.abc import Iterable
from typing import Protocol

from poisonpolicy.verdict.events import History


class Message(Protocol):
    """Text is bytes throughout: a publisher is free to send some that is not UTF-8."""

    id: bytes
    subject: bytes
    body: bytes
    history: History

    @property
    def topic(self) -> bytes: ...

    @property
    def content_type(self) -> bytes | None: ...

    @property
    def type(self) -> bytes | None: ...

    @property
    def timestamp(self) -> int | None:
        """In seconds, as far as the publisher kept to that."""

    def text_headers(self) -> Iterable[tuple[bytes, bytes | None]]:
        """The publisher's headers. The value is None for one that has no text form."""

    def text_properties(self) -> Iterable[tuple[bytes, bytes]]:
        """What else the broker knows of the message, under the names of HTTP headers."""
