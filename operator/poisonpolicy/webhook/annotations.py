"""What a pod asks for through its annotations. Pure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from poisonpolicy.api.settings import secret_name

INJECT_LABEL = "poisonpolicy.dev/inject"
POLICIES = "poisonpolicy.dev/policies"
_SIDECAR = "poisonpolicy.dev/sidecar-"
PORT = f"{_SIDECAR}port"
_SIDECAR_ANNOTATIONS = (
    PORT,
    *(f"{_SIDECAR}{resource}-{bound}" for resource in ("cpu", "memory") for bound in ("request", "limit")),
)

MAX_POLICIES = 100
_MAX_NAME_LENGTH = 253 - len(secret_name(""))
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")

# No CPU limit: throttling the sidecar would only look like a slow app.
_DEFAULT_REQUESTS = {"cpu": "25m", "memory": "48Mi"}
_DEFAULT_LIMITS = {"memory": "256Mi"}
# With less CPU, the preStop hook comes so late that an app's shutdown can be taken for a crash.
# With less memory, the sidecar could be killed for the messages that it holds, and they would get the blame.
_LEAST_LIMITS = {"cpu": "100m", "memory": "128Mi"}
_QUANTITY = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGT]i|[mkMGT]|)")
_UNITS = {"m": Decimal("0.001"), "": Decimal(1)} | {
    unit: Decimal(base) ** power
    for base, units in ((1000, ("k", "M", "G", "T")), (1024, ("Ki", "Mi", "Gi", "Ti")))
    for power, unit in enumerate(units, start=1)
}


class RefusedPodError(ValueError):
    """The pod opted in, but cannot be given a sidecar. The text says what to change."""


@dataclass(frozen=True, slots=True)
class SidecarRequest:
    policies: tuple[str, ...]
    port: int | None
    resources: dict[str, dict[str, str]]


def read_annotations(annotations: Mapping[str, str]) -> SidecarRequest:
    for name in annotations:
        if name.startswith(_SIDECAR) and name not in _SIDECAR_ANNOTATIONS:
            raise RefusedPodError(
                f"the annotation {name} is unknown. The sidecar's are {', '.join(_SIDECAR_ANNOTATIONS)}"
            )
    return SidecarRequest(_policies(annotations), _port(annotations), _resources(annotations))


def _policies(annotations: Mapping[str, str]) -> tuple[str, ...]:
    listed = (name.strip() for name in annotations.get(POLICIES, "").split(","))
    names = tuple(dict.fromkeys(filter(None, listed)))
    if not names:
        raise RefusedPodError(
            f'this pod has the label {INJECT_LABEL}: "true" but names no PoisonPolicy. Add the annotation '
            f"{POLICIES}: <name>[,<name>...] beside the label (in a workload, on its pod template)"
        )
    if len(names) > MAX_POLICIES:
        raise RefusedPodError(f"{POLICIES} names {len(names)} policies, and the limit is {MAX_POLICIES}")
    for name in names:
        if len(name) > _MAX_NAME_LENGTH or not _NAME.fullmatch(name):
            raise RefusedPodError(
                f"{POLICIES}: {_quoted(name)} cannot be the name of a PoisonPolicy. "
                "List policies of the pod's own namespace, separated by commas"
            )
    return names


def _port(annotations: Mapping[str, str]) -> int | None:
    if PORT not in annotations:
        return None
    text = annotations[PORT].strip()
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 1024 <= int(text) <= 65535:
        raise RefusedPodError(f"{PORT}: {_quoted(text)} is not a port from 1024 to 65535")
    return int(text)


def _resources(annotations: Mapping[str, str]) -> dict[str, dict[str, str]]:
    asked_limits = _quantities(annotations, "limit")
    requests, limits = _DEFAULT_REQUESTS | _quantities(annotations, "request"), _DEFAULT_LIMITS | asked_limits
    for resource in limits:
        if _amount(limits[resource]) < _amount(_LEAST_LIMITS[resource]):
            raise RefusedPodError(
                f"{_SIDECAR}{resource}-limit: the sidecar cannot run in {limits[resource]}. "
                f"Give it at least {_LEAST_LIMITS[resource]}"
            )
        if _amount(requests[resource]) <= _amount(limits[resource]):
            continue
        # A default gives way to what was asked for.
        if resource not in asked_limits:
            limits[resource] = requests[resource]
        else:
            raise RefusedPodError(
                f"{_SIDECAR}{resource}-request ({requests[resource]}) is above "
                f"{_SIDECAR}{resource}-limit ({limits[resource]})"
            )
    return {"requests": requests, "limits": limits}


def _quantities(annotations: Mapping[str, str], bound: str) -> dict[str, str]:
    quantities = {}
    for resource, example in _DEFAULT_REQUESTS.items():
        name = f"{_SIDECAR}{resource}-{bound}"
        if name in annotations:
            quantities[resource] = text = annotations[name].strip()
            if not _QUANTITY.fullmatch(text):
                raise RefusedPodError(f"{name}: {_quoted(text)} is not a quantity such as {example}")
    return quantities


def _amount(quantity: str) -> Decimal:
    [(number, unit)] = _QUANTITY.findall(quantity)
    return Decimal(number) * _UNITS[unit]


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 64 else f"{text[:64]}...")
