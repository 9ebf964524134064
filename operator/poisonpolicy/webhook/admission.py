"""The AdmissionReview protocol around `inject`."""

import json
from base64 import b64encode
from collections.abc import Callable

from aiohttp import web
from prometheus_client import Histogram

from poisonpolicy.webhook.annotations import RefusedPodError
from poisonpolicy.webhook.injection import Object, inject

# The API server accepts objects of up to 3 MiB, and its JSON can be several times longer than what it read.
_MAX_REVIEW_BYTES = 20 * 2**20

_SECONDS = Histogram(
    "poisonpolicy_admission_seconds",
    "The time of one call to the webhook, from its headers to its answer.",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1),
)


def application(sidecar_image: str, is_stopping: Callable[[], bool]) -> web.Application:
    """Connections are kept until the replica stops.

    One for each call would end in resets, and a reset can leave the node's connection tracking with an entry
    for minutes. Once its replica is gone, a call that happens on the same source port gets no answer.
    """

    async def admit(request: web.Request) -> web.Response:
        try:
            with _SECONDS.time():
                response = web.json_response(_answer(await request.json(), sidecar_image))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            # Only the kind of error: a pod's environment can hold credentials.
            raise web.HTTPBadRequest(
                text=f"not an AdmissionReview of a pod: {type(error).__name__}"
            ) from None
        if is_stopping():
            # The API server never repeats a call, so a connection still in use at our exit would fail a pod.
            response.force_close()
        return response

    app = web.Application(client_max_size=_MAX_REVIEW_BYTES)
    app.router.add_post("/inject", admit)
    return app


def _answer(review: Object, sidecar_image: str) -> Object:
    request = review["request"]
    response = {"uid": request["uid"], "allowed": True}
    try:
        if patch := inject(request["object"], sidecar_image):
            response |= {"patchType": "JSONPatch", "patch": b64encode(json.dumps(patch).encode()).decode()}
    except RefusedPodError as refusal:
        response |= {"allowed": False, "status": {"code": 400, "message": str(refusal)}}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
