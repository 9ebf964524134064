"""The API server's own record of the operator's writes."""

import json


class AuditLog:
    def __init__(self, path, username):
        self._path = path
        self._username = username
        self.mark()

    def mark(self):
        """Forget the writes so far."""
        self._offset = self._path.read_bytes().rfind(b"\n") + 1

    def writes(self, **object_ref):
        """Events since the mark, refused ones too, as in `writes(namespace=..., subresource="status")`."""
        *lines, _unfinished = self._path.read_bytes()[self._offset :].split(b"\n")
        return [
            event
            for event in map(json.loads, lines)
            if event["user"].get("username") == self._username
            and object_ref.items() <= event.get("objectRef", {}).items()
        ]
