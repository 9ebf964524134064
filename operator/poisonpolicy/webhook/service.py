"""The webhook's HTTPS server."""

import asyncio
import logging
import ssl
import tempfile
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from aiohttp import web
from kubernetes.aio.client import ApiClient

from poisonpolicy.kube.client import KubernetesError
from poisonpolicy.webhook.admission import application
from poisonpolicy.webhook.certificates import Certificates
from poisonpolicy.webhook.trust import Trust

SERVICE = "poisonpolicy-webhook"
_CHECK_SECONDS = 5
_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


async def serve(
    api_client: ApiClient,
    *,
    namespace: str,
    host: str,
    port: int,
    names: Sequence[str] | None,
    sidecar_image: str,
    ready: asyncio.Event,
    is_stopping: Callable[[], bool],
) -> None:
    """Admit pods until cancelled. With no `names`, the certificate is for the Service in `namespace`."""
    trust = Trust(api_client, namespace, names or [f"{SERVICE}.{namespace}.svc"])
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    served = await _next_certificates(trust)
    _present(context, served)
    runner = web.AppRunner(application(sidecar_image, is_stopping), access_log=None, shutdown_timeout=5)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=context).start()
        ready.set()
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            latest = await _next_certificates(trust)
            if latest.server.certificate != served.server.certificate:
                _present(context, latest)
                served = latest
    finally:
        ready.clear()
        await runner.cleanup()


async def _next_certificates(trust: Trust) -> Certificates:
    """Keep trying. The certificate in use has months left, so admission goes on meanwhile."""
    while True:
        try:
            return await trust.ensure(datetime.now(UTC))
        except KubernetesError as error:
            log.warning("Cannot check the webhook's certificates, and will try again. %s", error)
            await asyncio.sleep(_RETRY_SECONDS)


def _present(context: ssl.SSLContext, certificates: Certificates) -> None:
    """Swap the certificate of a live context, which drops no connection. `ssl` reads only from files."""
    files = certificates.to_files()
    with tempfile.NamedTemporaryFile(buffering=0) as chain:
        chain.write(files["tls.crt"] + files["tls.key"])
        context.load_cert_chain(chain.name)
