"""How a sidecar with no Kubernetes access tells the operator that it has paused, and what release it is.

While paused it keeps one idle broker connection whose client properties hold the queue and the cause. The
operator finds it in the broker's list of connections, and it goes away with the pod. The connection that
takes its messages holds the queue and the release in the same way.

On Kafka the cause is in the metadata of its commits, and the release in its client id.
"""

from enum import StrEnum

from poisonpolicy import __version__

QUEUE_PROPERTY = "poisonpolicy_queue"
CAUSE_PROPERTY = "poisonpolicy_paused"
RELEASE_PROPERTY = "poisonpolicy_release"

RELEASE = __version__
CLIENT_ID_PREFIX = "poisonpolicy-sidecar-"


class PauseCause(StrEnum):
    """The values are reasons of the `Consuming` condition."""

    APP_NOT_UP = "AppNotUp"
    APP_NOT_ANSWERING = "AppNotAnswering"
    APP_BUSY = "AppBusy"
    APP_FAILING = "AppFailing"
    APP_CRASHING = "AppCrashing"
    COPY_REFUSED = "CopyRefused"
    COMMIT_REFUSED = "CommitRefused"
    SIDECAR_TOO_OLD = "SidecarTooOld"


EXPLANATIONS = {
    PauseCause.APP_NOT_UP: "Nothing listens on the app's port. Check the app and consumer.port.",
    PauseCause.APP_NOT_ANSWERING: "The app accepts connections but does not answer. It may be hung.",
    PauseCause.APP_BUSY: "The app answers 429 or 503, so the sidecar is holding back.",
    PauseCause.APP_FAILING: "The app fails on every message. Intake resumes with its first success.",
    PauseCause.APP_CRASHING: "The app crashes on every message. Intake resumes with its first success.",
    PauseCause.COPY_REFUSED: (
        "The broker does not take retries or dead letters, so their originals stay unacknowledged. "
        "Look for a resource alarm, or a full or missing queue or topic."
    ),
    PauseCause.COMMIT_REFUSED: (
        "Kafka does not take the group's commits, and no record is sent without one. "
        "Check the brokers, and the user's access to the group."
    ),
    PauseCause.SIDECAR_TOO_OLD: (
        "A later release has written a partition's commit metadata. Restart the pod to get that release."
    ),
}
