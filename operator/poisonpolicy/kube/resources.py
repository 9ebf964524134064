"""Every resource of ours in the cluster, kept current. All use of kopf is here."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

import kopf
from kubernetes.aio.client import ApiClient

from poisonpolicy.api.action import DeadLetterAction
from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.crd import ACTIONS, BROKERS, POLICIES
from poisonpolicy.api.model import GROUP, VERSION
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.kube.client import Kube, KubernetesError
from poisonpolicy.kube.scope import next_scope
from poisonpolicy.kube.store import Store

_RELIST_SECONDS = 60
_RETRY_SECONDS = 2
_RETRY_ACTIONS_SECONDS = 5

_T = TypeVar("_T")

log = logging.getLogger(__name__)


async def patiently(request: Callable[[], Awaitable[_T]]) -> _T:
    """Repeat a request until the API server takes it. The operator may start before its CRDs or roles."""
    said = None
    while True:
        try:
            return await request()
        except KubernetesError as error:
            if error.message != said:
                log.warning("%s. Waiting until it does.", error)
            said = error.message
            await asyncio.sleep(_RETRY_SECONDS)


class Resources:
    def __init__(self, api_client: ApiClient, namespaces: Sequence[str] | None = None) -> None:
        self.kube = Kube(api_client)
        self.kube.namespaces = self._named = namespaces
        self._listing = asyncio.Lock()
        # Set whenever there is something new to reconcile.
        self.changed = asyncio.Event()
        # Set once the stores are complete. Before that, a policy's absence means nothing.
        self.loaded = asyncio.Event()
        self.brokers = Store(self.kube, MessageBroker, BROKERS, self.changed)
        self.policies = Store(self.kube, PoisonPolicy, POLICIES, self.changed)
        self.actions_changed = asyncio.Event()
        self.actions = Store(self.kube, DeadLetterAction, ACTIONS, self.actions_changed)
        # The same after a reinstall, and different in every other cluster. Known once `loaded` is set.
        self.cluster_id = ""
        # Without their CRD or the right to list them there are no actions, and policies still work.
        self._has_actions = True
        self._configuration = api_client.configuration

    async def follow(self, on_watching: Callable[[], None]) -> None:
        """Run until cancelled, or until kopf gives up. It takes the signals just before `on_watching`."""
        if self._named is None:
            return await self._watch(on_watching)
        while True:
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._watch(on_watching))
                self.kube.namespaces = await next_scope(self.kube, self._named, self.kube.namespaces or [])
                watching.cancel()

    async def _watch(self, on_watching: Callable[[], None]) -> None:
        self.cluster_id = await patiently(self.kube.cluster_id)
        await self.relist()
        self.loaded.set()
        while self.kube.namespaces != []:
            await self._run_kopf(on_watching)

    async def _run_kopf(self, on_watching: Callable[[], None]) -> None:
        """Return when there is another set of kinds to watch."""
        namespaces, with_actions = self.kube.namespaces, self._has_actions
        tasks = [
            *await kopf.spawn_tasks(
                registry=self._registry(with_actions),
                settings=_settings(),
                clusterwide=namespaces is None,
                namespaces=namespaces or (),
            )
        ]
        tasks.append(asyncio.create_task(self._keep_relisting(with_actions)))
        on_watching()
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if tasks[-1] not in done or tasks[-1].exception():
            raise RuntimeError("The watch of Kubernetes has ended") from done.pop().exception()

    async def relist(self) -> None:
        async with self._listing:
            await patiently(self.brokers.relist)
            await patiently(self.policies.relist)
            await patiently(self._relist_actions)

    async def _relist_actions(self) -> None:
        try:
            await self.actions.relist()
        except KubernetesError as error:
            # Once they have been listed, a refusal may pass in a moment, as when an API server starts.
            listed = self.loaded.is_set() and self._has_actions
            refused = error.http_status == HTTPStatus.FORBIDDEN and not listed
            if not refused and error.http_status != HTTPStatus.NOT_FOUND:
                raise
            if self._has_actions:
                log.warning("%s. No DeadLetterAction runs until it does.", error)
            self._has_actions = False
        else:
            self._has_actions = True

    async def _keep_relisting(self, with_actions: bool) -> None:
        # Soon at first, for what was deleted between our first list and kopf's.
        await asyncio.sleep(_RETRY_SECONDS)
        await self.relist()
        while self._has_actions == with_actions:
            await asyncio.sleep(_RELIST_SECONDS if with_actions else _RETRY_ACTIONS_SECONDS)
            await self.relist()

    def _registry(self, with_actions: bool) -> kopf.OperatorRegistry:
        """Only `on.event` handlers: any other kind makes kopf write annotations and finalizers."""
        registry = kopf.OperatorRegistry()
        kopf.on.login(registry=registry)(self._login)
        stores: list[Store[Any]] = [self.brokers, self.policies]
        for store in [*stores, self.actions] if with_actions else stores:
            kopf.on.event(GROUP, VERSION, store.plural, id=store.plural, registry=registry)(_feeder(store))
        return registry

    async def _login(self, **_: Any) -> kopf.ConnectionInfo:
        """The same cluster and identity as our own client, whose token is refreshed as it is read."""
        configuration = self._configuration
        bearer = (await configuration.auth_settings()).get("BearerToken")
        scheme, _space, token = ((bearer and bearer["value"]) or "").partition(" ")
        return kopf.ConnectionInfo(
            server=configuration.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
            scheme=scheme or None,
            token=token or None,
        )


def _feeder(store: Store[Any]) -> Callable[..., Awaitable[None]]:
    async def feed(event: kopf.RawEvent, **_: Any) -> None:
        store.hear(dict(event["object"]), deleted=event["type"] == "DELETED")

    return feed


class _NoEssence(kopf.StatusDiffBaseStorage):
    """kopf copies each resource at each event, to compare versions for handlers of a kind that we lack."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.peering.standalone = True
    # Or kopf kills the process ten minutes after its tasks are cancelled, even if we have started new ones.
    settings.process.ultimate_exiting_timeout = None
    settings.persistence.diffbase_storage = _NoEssence()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    settings.posting.enabled = False
    settings.scanning.disabled = True
    # Each resource gets a task, which holds on to its last event for this long.
    settings.queueing.idle_timeout = 0.1
    settings.networking.request_timeout = 30
    settings.networking.connect_timeout = 10
    # It keeps the last chunk of its first list for as long as it watches: by default, every resource.
    settings.watching.chunk_size = 50
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    return settings
