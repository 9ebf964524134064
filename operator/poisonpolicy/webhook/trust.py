"""Keeping the certificates' Secret and the webhook's caBundle right.

Every replica does this, with no leader. Each write names the version that it read, so of two that race one
gets a conflict and starts again from the winner's.
"""

import json
import logging
from base64 import b64decode, b64encode
from collections.abc import Collection
from datetime import datetime
from http import HTTPStatus

from kubernetes.aio.client import ApiClient, ApiException

from poisonpolicy.webhook.certificates import Certificates
from poisonpolicy.webhook.injection import Object

SECRET = "poisonpolicy-webhook"
CONFIGURATION = "poisonpolicy"

log = logging.getLogger(__name__)


class Trust:
    def __init__(self, api_client: ApiClient, namespace: str, names: Collection[str]) -> None:
        self._api_client = api_client
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self._configuration = (
            f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{CONFIGURATION}"
        )
        self._names = names
        self._last: Certificates | None = None

    async def ensure(self, now: datetime) -> Certificates:
        """The certificates to serve, once they are stored and published. Writes only what is wrong."""
        # Read before the Secret: a bundle that another replica publishes in between then makes ours conflict.
        configuration = await self._read(self._configuration)
        self._last = await self._ensure_secret(now)
        if configuration:
            await self._ensure_bundle(configuration, b64encode(self._last.to_files()["ca.crt"]).decode())
        return self._last

    async def _ensure_secret(self, now: datetime) -> Certificates:
        secret = await self._read(f"{self._secrets}/{SECRET}")
        data = (secret or {}).get("data") or {}
        stored = Certificates.from_files({name: b64decode(value) for name, value in data.items()})
        # A lost Secret comes back as it was, since the other replicas are still serving from it.
        wanted = (stored or self._last or Certificates.issue(self._names, now)).renewed(self._names, now)
        if stored and stored.to_files() == wanted.to_files():
            return stored
        data = {name: b64encode(content).decode() for name, content in wanted.to_files().items()}
        if secret:
            await self._call("PUT", f"{self._secrets}/{SECRET}", secret | {"data": data})
        else:
            metadata = {"name": SECRET, "labels": {"app.kubernetes.io/managed-by": "poisonpolicy"}}
            await self._call("POST", self._secrets, {"metadata": metadata, "data": data})
        log.info("Stored the webhook's certificates in the Secret %s", SECRET)
        return wanted

    async def _ensure_bundle(self, configuration: Object, bundle: str) -> None:
        outdated = [
            {"name": webhook["name"], "clientConfig": {"caBundle": bundle}}
            for webhook in configuration.get("webhooks", ())
            if webhook["clientConfig"].get("caBundle") != bundle
        ]
        if outdated:
            version = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
            await self._call("PATCH", self._configuration, {"metadata": version, "webhooks": outdated})
            log.info("Set the caBundle of the MutatingWebhookConfiguration %s", CONFIGURATION)

    async def _read(self, path: str) -> Object | None:
        try:
            return await self._call("GET", path)
        except ApiException as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _call(self, method: str, path: str, body: Object | None = None) -> Object:
        content_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        request = await self._api_client.param_serialize(
            method,
            path,
            query_params=[("fieldManager", "poisonpolicy")] if body else None,
            header_params={"Accept": "application/json", "Content-Type": content_type},
            body=body,
            auth_settings=["BearerToken"],
        )
        response = await self._api_client.call_api(*request, _request_timeout=10)
        content = await response.response.read()
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ApiException(status=response.status, reason=f"{method} {path}: {response.reason}")
        return dict(json.loads(content))
