"""A close reading of a reply that is not a plain success, and the report that it amounts to."""

from contextlib import suppress
from email.utils import parsedate_to_datetime

import httptools

from poisonpolicy.api.settings import App, Meaning
from poisonpolicy.sidecar.log import now_ms
from poisonpolicy.verdict.events import Event, Report
from poisonpolicy.verdict.replies import meaning

LONGEST_ERROR_TEXT = 512

_EVENTS = {
    Meaning.DONE: Event.DONE,
    Meaning.REJECT: Event.REJECTED,
    Meaning.RETRY: Event.FAILED,
    Meaning.BUSY: Event.BUSY,
}


class Response:
    """The first final response in `received`, as far as it goes. `status` is 0 until its head is whole."""

    def __init__(self, received: bytes) -> None:
        self.status = 0
        self.body = b""
        self.whole = False
        self._headers: dict[bytes, bytes] = {}
        self._parser = httptools.HttpResponseParser(self)
        with suppress(httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._parser.feed_data(received)

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if not self.status and self._parser.get_status_code() >= 200:
            self.status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        if not self.whole:
            self.body += chunk

    def on_message_complete(self) -> None:
        self.whole = self.status > 0

    @property
    def ends_with_connection(self) -> bool:
        return not self._headers.keys() & {b"content-length", b"transfer-encoding"}

    def report(self, app: App) -> Report:
        event = _EVENTS[meaning(app, self.status, self.body, self.whole)]
        return Report(event, f"HTTP {self.status}", self._error_text(), self._retry_after_ms())

    def _error_text(self) -> str:
        """One printable line: it ends up in a header, and on the terminal of whoever is on call."""
        text = self.body[: 4 * LONGEST_ERROR_TEXT].decode(errors="replace")
        blanks = {ord(letter): " " for letter in set(text) if not letter.isprintable()}
        return " ".join(text.translate(blanks).split())[:LONGEST_ERROR_TEXT]

    def _retry_after_ms(self) -> int | None:
        value = self._headers.get(b"retry-after", b"").strip()
        if not value:
            return None
        try:
            if value.isdigit():
                return int(value) * 1000
            return max(round(parsedate_to_datetime(value.decode()).timestamp() * 1000) - now_ms(), 0)
        except (ValueError, OverflowError):
            return None
