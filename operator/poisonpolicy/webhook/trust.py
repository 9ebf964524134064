"""Keeping the certificates' Secret and the webhook's caBundle right.

Every replica does this, with no leader. Each write names the version that it read, so of two that race one
gets a conflict and starts again from the winner's.
"""

import logging
from collections.abc import Collection
from datetime import datetime

from kubernetes.aio.client import ApiClient

from poisonpolicy.kube.client import MANAGER, Kube, Object, encoded, secret_data
from poisonpolicy.webhook.certificates import Certificates

SECRET = "poisonpolicy-webhook"
CONFIGURATION = "poisonpolicy"
_CONFIGURATION_PATH = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{CONFIGURATION}"

log = logging.getLogger(__name__)


class _WebhookKube(Kube):
    async def configuration(self) -> Object:
        return await self._request("GET", _CONFIGURATION_PATH, may_be_missing=True)

    async def set_webhooks(self, version: str, webhooks: list[Object]) -> None:
        patch = {"metadata": {"resourceVersion": version}, "webhooks": webhooks}
        await self._request("PATCH", _CONFIGURATION_PATH, body=patch)


class Trust:
    def __init__(self, api_client: ApiClient, namespace: str, names: Collection[str]) -> None:
        self._kube = _WebhookKube(api_client)
        self._namespace = namespace
        self._names = names
        self._last: Certificates | None = None

    async def ensure(self, now: datetime) -> Certificates:
        """The certificates to serve, once they are stored and published. Writes only what is wrong."""
        # Read before the Secret: a bundle that another replica publishes in between then makes ours conflict.
        configuration = await self._kube.configuration()
        self._last = await self._ensure_secret(now)
        await self._ensure_bundle(configuration, encoded(self._last.to_files())["ca.crt"])
        return self._last

    async def _ensure_secret(self, now: datetime) -> Certificates:
        labels = {"app.kubernetes.io/managed-by": MANAGER}
        blank = {"metadata": {"name": SECRET, "namespace": self._namespace, "labels": labels}}
        secret = await self._kube.secret(self._namespace, SECRET) or blank
        stored = Certificates.from_files(secret_data(secret))
        # A lost Secret comes back as it was, since the other replicas are still serving from it.
        wanted = (stored or self._last or Certificates.issue(self._names, now)).renewed(self._names, now)
        if stored is None or stored.to_files() != wanted.to_files():
            await self._kube.put_secret(secret | {"data": encoded(wanted.to_files())})
            log.info("Stored the webhook's certificates in the Secret %s", SECRET)
        return wanted

    async def _ensure_bundle(self, configuration: Object, bundle: str) -> None:
        webhooks = configuration.get("webhooks", [])
        wanted = [each | {"clientConfig": each["clientConfig"] | {"caBundle": bundle}} for each in webhooks]
        if wanted != webhooks:
            await self._kube.set_webhooks(configuration["metadata"]["resourceVersion"], wanted)
            log.info("Set the caBundle of the MutatingWebhookConfiguration %s", CONFIGURATION)
