"""The few requests that the controllers make, on plain dicts."""

import base64
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from aiohttp import ClientError
from kubernetes.aio.client import ApiClient, ApiException

from poisonpolicy.api.model import API_VERSION, GROUP
from poisonpolicy.api.status import NotReadyError, Reason

Object = dict[str, Any]

MANAGER = "poisonpolicy"
_TIMEOUT = 15
_PAGE = 100


class KubernetesError(NotReadyError):
    def __init__(self, request: str, cause: str, status: int | None = None) -> None:
        super().__init__(Reason.KUBERNETES_ERROR, f"The Kubernetes API did not take {request}: {cause}")
        self.http_status = status


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def secret_data(secret: Object) -> dict[str, bytes]:
    return {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}


def encoded(data: Mapping[str, bytes]) -> dict[str, str]:
    return {key: base64.b64encode(value).decode() for key, value in data.items()}


class Kube:
    def __init__(self, api_client: ApiClient) -> None:
        self._api = api_client
        # Where `list` looks. None is everywhere.
        self.namespaces: Sequence[str] | None = None

    async def list(self, plural: str) -> list[Object]:
        items: list[Object] = []
        for namespace in [None] if self.namespaces is None else self.namespaces:
            query: Object = {"limit": _PAGE, "continue": ""}
            while True:
                page = await self._request("GET", _collection(plural, namespace), query=query)
                for item in page["items"]:
                    # Half of a resource's size, and of no use to us.
                    item["metadata"].pop("managedFields", None)
                items += page["items"]
                query["continue"] = page["metadata"].get("continue")
                if not query["continue"]:
                    break
        return items

    async def may_list(self, plural: str, namespace: str) -> bool:
        try:
            await self._request("GET", _collection(plural, namespace), query={"limit": 1})
        except KubernetesError as error:
            if error.http_status != HTTPStatus.FORBIDDEN:
                raise
            return False
        return True

    async def patch(
        self, plural: str, namespace: str, name: str, patch: Object, *, status: bool = False
    ) -> Object:
        """A merge patch. A uid or resourceVersion in its metadata makes it conditional."""
        path = f"/apis/{API_VERSION}/namespaces/{namespace}/{plural}/{name}{'/status' if status else ''}"
        return await self._request("PATCH", path, body=patch)

    async def cluster_id(self) -> str:
        return str((await self._request("GET", "/api/v1/namespaces/kube-system"))["metadata"]["uid"])

    async def secret(self, namespace: str, name: str) -> Object | None:
        return await self._request("GET", _secrets(namespace, name), may_be_missing=True) or None

    async def put_secret(self, secret: Object) -> None:
        """Create it or, given a resourceVersion, replace that version, and never one unseen."""
        metadata = secret["metadata"]
        if "resourceVersion" in metadata:
            await self._request("PUT", _secrets(metadata["namespace"], metadata["name"]), body=secret)
        else:
            await self._request("POST", _secrets(metadata["namespace"]), body=secret)

    async def delete_secret(self, secret: Object) -> None:
        metadata = secret["metadata"]
        path, options = (
            _secrets(metadata["namespace"], metadata["name"]),
            {"preconditions": {"uid": metadata["uid"]}},
        )
        await self._request("DELETE", path, body=options, may_be_missing=True)

    async def warn(self, subject: Object, reason: str, message: str, kind: str = "Warning") -> None:
        """Create an Event. `subject` is an object reference."""
        now = timestamp()
        event = {
            "metadata": {"generateName": f"{subject['name']}-"},
            "involvedObject": subject,
            "type": kind,
            "reason": reason,
            "message": message[:1024],
            "source": {"component": MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._request("POST", f"/api/v1/namespaces/{subject['namespace']}/events", body=event)

    async def _request(
        self,
        method: str,
        path: str,
        *,
        query: Object | None = None,
        body: Object | None = None,
        may_be_missing: bool = False,
    ) -> Object:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        if method in ("POST", "PUT", "PATCH"):
            query = {"fieldManager": MANAGER}
        try:
            prepared = await self._api.param_serialize(
                method,
                path,
                query_params=list((query or {}).items()),
                header_params={"Accept": "application/json", "Content-Type": content},
                body=body,
                auth_settings=["BearerToken"],
            )
            response = await self._api.call_api(*prepared, _request_timeout=_TIMEOUT)
            text = await response.response.read()
        except (ApiException, ClientError, OSError) as error:
            raise KubernetesError(f"{method} {path}", type(error).__name__) from error
        if response.status == HTTPStatus.NOT_FOUND and may_be_missing:
            return {}
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            # Not the reply's message: an admission webhook may quote a Secret's data in it.
            cause = f"{response.status} {response.reason}{_advice(method, path, response.status)}"
            raise KubernetesError(f"{method} {path}", cause, response.status)
        return dict(json.loads(text))


def _advice(method: str, path: str, status: int) -> str:
    if status == HTTPStatus.FORBIDDEN:
        others = "" if method == "GET" else ", or a quota or admission rule is in the way"
        return f". The operator's roles do not allow it (apply those of its release){others}"
    if status == HTTPStatus.NOT_FOUND and method == "GET" and path.startswith(f"/apis/{API_VERSION}/"):
        return f". The CRD {path.rpartition('/')[2]}.{GROUP} is not installed (apply the release's CRDs)"
    return ""


def _collection(plural: str, namespace: str | None) -> str:
    return f"/apis/{API_VERSION}/{f'namespaces/{namespace}/' if namespace else ''}{plural}"


def _secrets(namespace: str, name: str = "") -> str:
    return f"/api/v1/namespaces/{namespace}/secrets/{name}".rstrip("/")
