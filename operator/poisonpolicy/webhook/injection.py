"""Giving a pod its sidecar: a pure function of the pod.

Pods are plain dictionaries and the result is a JSON Patch that touches only what is ours, so fields of a
later Kubernetes, and other webhooks' work, pass through unharmed.
"""

from itertools import count
from typing import Any

from poisonpolicy.api.settings import secret_name
from poisonpolicy.webhook.annotations import (
    INJECT_LABEL,
    PORT,
    RefusedPodError,
    SidecarRequest,
    read_annotations,
)

Object = dict[str, Any]

CONTAINER = "poisonpolicy"
DEFAULT_PORT = 9797
_COMMAND = ["poisonpolicy", "sidecar"]
_POLICY_VOLUME = "poisonpolicy-policy-"
_NO_TOKEN_VOLUME = "poisonpolicy-no-token"
_IMAGE_USER = 65532


def inject(pod: Object, image: str) -> list[Object]:
    """The JSON Patch that gives `pod` its sidecar: empty if it has not opted in, or has the right one."""
    metadata, spec = pod.get("metadata") or {}, pod.get("spec") or {}
    if (metadata.get("labels") or {}).get(INJECT_LABEL) != "true":
        return []
    request = read_annotations(metadata.get("annotations") or {})
    init_containers = spec.get("initContainers") or []
    position = next((index for index, each in enumerate(init_containers) if _is_sidecar(each)), None)
    others = [each for each in init_containers if not _is_sidecar(each)] + (spec.get("containers") or [])
    if any(each.get("name") == CONTAINER for each in others):
        raise RefusedPodError(f"the container name {CONTAINER} is reserved for the sidecar. Rename yours")

    sidecar = _sidecar(request, image, _choose_port(request, others), spec)
    volumes = _volumes(request)
    if position is None:
        # Last, so that it starts after a mesh's proxy and stops before it.
        return _append(spec, "initContainers", [sidecar]) + _set_volumes(spec, volumes)

    path = f"/spec/initContainers/{position}"
    existing = init_containers[position]
    if existing.get("args") != sidecar["args"] or _secrets(spec.get("volumes") or []) != _secrets(volumes):
        # A copy of an injected pod, with its annotations changed since.
        return [{"op": "replace", "path": path, "value": sidecar}, *_set_volumes(spec, volumes)]
    if existing.get("restartPolicy") != "Always":
        # A webhook built before native sidecars drops the field, and the pod would never leave Init.
        return [{"op": "add", "path": f"{path}/restartPolicy", "value": "Always"}]
    # Whatever else differs is another webhook's doing, such as a mirrored image, and stands.
    return []


def _is_sidecar(container: Object) -> bool:
    return container.get("name") == CONTAINER and container.get("command") == _COMMAND


def _choose_port(request: SidecarRequest, others: list[Object]) -> int:
    taken = {
        port.get("containerPort"): each.get("name") for each in others for port in each.get("ports") or []
    }
    if request.port is None:
        return next(port for port in count(DEFAULT_PORT) if port not in taken)
    if request.port in taken:
        raise RefusedPodError(f"{PORT}: the container {taken[request.port]} already uses port {request.port}")
    return request.port


def _sidecar(request: SidecarRequest, image: str, port: int, spec: Object) -> Object:
    mounts = [
        {"name": f"{_POLICY_VOLUME}{index}", "mountPath": f"/etc/poisonpolicy/{policy}", "readOnly": True}
        for index, policy in enumerate(request.policies)
    ]
    health = {"path": "/healthz", "port": port}
    return {
        "name": CONTAINER,
        "image": image,
        "restartPolicy": "Always",
        "command": [*_COMMAND],
        "args": [
            *(word for mount in mounts for word in ("--config", mount["mountPath"])),
            "--port",
            str(port),
        ],
        "ports": [{"name": "poison-metrics", "containerPort": port}],
        # No readiness probe: trouble with a broker must not take the app out of its Service.
        "startupProbe": {"httpGet": health, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 120},
        "livenessProbe": {"httpGet": {**health}, "timeoutSeconds": 5, "failureThreshold": 6},
        # A native sidecar gets SIGTERM only once the app has exited, which is too late to stop intake.
        "lifecycle": {"preStop": {"exec": {"command": ["poisonpolicy", "drain", "--port", str(port)]}}},
        "resources": request.resources,
        "securityContext": _security_context(spec),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            *mounts,
            # Kubernetes mounts the pod's token in every container that has nothing at this path.
            {
                "name": _NO_TOKEN_VOLUME,
                "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
                "readOnly": True,
            },
        ],
    }


def _security_context(spec: Object) -> Object:
    context: Object = {
        "runAsNonRoot": True,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    # Any uid but root will do. Always naming one would break the platforms that assign them.
    if (spec.get("securityContext") or {}).get("runAsUser") == 0:
        context["runAsUser"] = _IMAGE_USER
    return context


def _volumes(request: SidecarRequest) -> list[Object]:
    return [
        # Not optional, so the kubelet holds the pod back until the operator has written the Secret.
        *(
            {"name": f"{_POLICY_VOLUME}{index}", "secret": {"secretName": secret_name(policy)}}
            for index, policy in enumerate(request.policies)
        ),
        # Empty. An emptyDir would make `kubectl drain` and the cluster autoscaler refuse to evict the pod.
        {"name": _NO_TOKEN_VOLUME, "downwardAPI": {}},
    ]


def _is_ours(volume: Object) -> bool:
    return str(volume.get("name")).startswith((_POLICY_VOLUME, _NO_TOKEN_VOLUME))


def _secrets(volumes: list[Object]) -> dict[str, str | None]:
    return {each["name"]: (each.get("secret") or {}).get("secretName") for each in volumes if _is_ours(each)}


def _set_volumes(spec: Object, volumes: list[Object]) -> list[Object]:
    stale = [index for index, each in enumerate(spec.get("volumes") or []) if _is_ours(each)]
    removals: list[Object] = [{"op": "remove", "path": f"/spec/volumes/{index}"} for index in reversed(stale)]
    return removals + _append(spec, "volumes", volumes)


def _append(spec: Object, field: str, items: list[Object]) -> list[Object]:
    if not spec.get(field):
        return [{"op": "add", "path": f"/spec/{field}", "value": items}]
    return [{"op": "add", "path": f"/spec/{field}/-", "value": item} for item in items]
