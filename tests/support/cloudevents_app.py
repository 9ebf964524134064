"""An app on the official CloudEvents SDK, for WSGI and ASGI servers. It records events in $EVENTS."""

import json
import os

from cloudevents.core.bindings.http import HTTPMessage, from_http_event


def handle(headers, body):
    """Returns the status. An event whose data asks for it fails, or kills this worker."""
    event = from_http_event(HTTPMessage(headers, body))
    data = event.get_data()
    data = data.decode() if isinstance(data, bytes) else data
    text = data if isinstance(data, str) else json.dumps(data)
    if "fail" in text:
        return 500
    if "kill" in text:
        os._exit(1)
    seen = event.get_attributes() | {"data": text}
    with open(os.environ["EVENTS"], "ab", buffering=0) as file:  # noqa: PTH123
        file.write(json.dumps(seen, default=str).encode() + b"\n")
    return 200


def wsgi(environ, start_response):
    status = 405
    if environ["REQUEST_METHOD"] == "POST":
        headers = {
            key[5:].replace("_", "-"): value for key, value in environ.items() if key.startswith("HTTP_")
        }
        status = handle(headers | {"content-type": environ["CONTENT_TYPE"]}, environ["wsgi.input"].read())
    start_response(f"{status} X", [])
    return iter([b"in ", b"chunks"])


async def asgi(scope, receive, send):
    body, more = b"", True
    while more:
        part = await receive()
        body, more = body + part["body"], part["more_body"]
    headers = {name.decode(): value.decode() for name, value in scope["headers"]}
    status = handle(headers, body) if scope["method"] == "POST" else 405
    await send({"type": "http.response.start", "status": status})
    await send({"type": "http.response.body", "body": b"in ", "more_body": True})
    await send({"type": "http.response.body", "body": b"chunks"})
