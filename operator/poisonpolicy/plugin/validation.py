"""The API server's verdict on one of our resources, from the models that its CRD is made of."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any

from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from poisonpolicy.api.action import DeadLetterAction
from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.crd import definitions
from poisonpolicy.api.model import API_VERSION, GROUP, PRINTABLE, Model, NamespaceName, ObjectName, Rule
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.plugin.dialect import FieldPath
from poisonpolicy.plugin.manifests import Finding, Manifest

_MODELS: dict[str, type[Model]] = {it.__name__: it for it in (PoisonPolicy, MessageBroker, DeadLetterAction)}

_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_DOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_LabelKey = Annotated[str, Field(pattern=f"^({_DOMAIN}/)?{_WORD}$")]
_AnnotationKey = Annotated[str, Field(pattern=f"(?i)^({_DOMAIN}/)?{_WORD}$")]
_METADATA_FIELDS = (
    *("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences", "uid"),
    *("resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "managedFields", "selfLink"),
    "deletionGracePeriodSeconds",
)
# By a part of the pattern that no other has.
_PATTERNS = {
    "ms|s|m|h": "be a duration such as 500ms, 30s or 1m30s",
    _WORD: "be at most 63 letters, digits and inner - _ or . characters; a key may have a domain and / first",
    "^[a-z0-9]([-a-z0-9]*": "be lower-case letters and digits, with - only between them",
    PRINTABLE: "not have control characters",
    "[12][0-9]{3}-": "be a time such as 2026-05-04T03:02:01Z",
}
_RULE_FIELD = re.compile(r"([a-zA-Z.]+): (.*)")


class _ObjectMeta(Model):
    name: ObjectName
    namespace: NamespaceName = "default"
    labels: dict[_LabelKey, Annotated[str, Field(pattern=f"^({_WORD})?$")] | None] = Field(default={})
    annotations: dict[_AnnotationKey, str | None] = Field(default={})
    finalizers: list[_LabelKey] = Field(default=[])

    rules = (
        Rule(
            "must be at most 256 KiB in all",
            "",
            lambda self: (
                sum(len(f"{key}{it or ''}".encode()) for key, it in self.annotations.items()) <= 2**18
            ),
            field="annotations",
        ),
    )


def is_ours(manifest: Manifest) -> bool:
    """Also with a mistyped group, which must not pass as somebody else's kind."""
    group = manifest.body["apiVersion"].partition("/")[0]
    return group == GROUP or (
        manifest.body["kind"] in _MODELS and bool(get_close_matches(group, [GROUP], 1, 0.5))
    )


def validate(manifest: Manifest) -> tuple[Model | None, list[Finding]]:
    """Return the resource, unless there is anything to find."""
    body = manifest.body
    if body["apiVersion"] != API_VERSION:
        return None, [manifest.finding(("apiVersion",), f"must be {API_VERSION}")]
    if (model := _MODELS.get(body["kind"])) is None:
        return None, [manifest.finding(("kind",), f"must be one of {', '.join(_MODELS)}")]
    faults = [*_unknown_fields(body, _schemas()[body["kind"]], ())]
    metadata = body.get("metadata") or {}
    if isinstance(metadata, dict):
        metadata = {key: value for key, value in metadata.items() if value not in ("", None)}
        if isinstance(prefix := metadata.get("generateName"), str):
            metadata.setdefault("name", f"{prefix[:58]}xxxxx")
    try:
        _ObjectMeta.model_validate(metadata)
    except ValidationError as error:
        faults += [_fault(it, ("metadata",)) for it in error.errors()]
        metadata = {"name": "unnamed"}
    resource = None
    try:
        # The API server discards a status that is applied.
        resource = model.model_validate({"metadata": metadata, "spec": body.get("spec")})
    except ValidationError as error:
        faults += [_fault(it, ()) for it in _one_for_each_value(error.errors())]
    return None if faults else resource, [manifest.finding(*fault) for fault in faults]


@cache
def _schemas() -> dict[str, Any]:
    schemas = {
        it["spec"]["names"]["kind"]: it["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for it in definitions()
    }
    for schema in schemas.values():
        schema["properties"]["metadata"] = {"properties": {name: {} for name in _METADATA_FIELDS}}
    return schemas


def _unknown_fields(value: Any, schema: dict[str, Any], path: FieldPath) -> Iterator[tuple[FieldPath, str]]:
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _unknown_fields(item, schema["items"], (*path, index))
    elif isinstance(value, dict) and (known := schema.get("properties")):
        for name, item in value.items():
            if name in known:
                yield from _unknown_fields(item, known[name], (*path, name))
            elif item is not None:
                close = get_close_matches(name[:100], known, 1)
                hint = f"Did you mean {close[0]}?" if close else f"The fields here are {', '.join(known)}"
                yield (*path, name), f"is not a known field. {hint}"


def _one_for_each_value(errors: list[ErrorDetails]) -> Iterator[ErrorDetails]:
    """A value that may be a number or text fails as each, and the advice for text is the one that helps."""
    for error in errors:
        match error["loc"][-1:], error["type"]:
            case ("int",), "int_type":
                pass
            case ("str",), "string_type":
                yield error | {"loc": error["loc"][:-1]}
            case _:
                yield error


def _fault(error: ErrorDetails, within: FieldPath) -> tuple[FieldPath, str]:
    path, given = (*within, *(part for part in error["loc"] if part != "[key]")), error["input"]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "value_error" and (rule := _RULE_FIELD.fullmatch(message)):
        return (*path, *rule[1].split(".")), rule[2]
    match error["type"]:
        case "missing":
            message = "is required"
        case "model_type" | "dict_type":
            message = "must be a map"
        case "string_type" if isinstance(given, bool | int | float):
            message = f"must be text, and YAML reads this as {str(given).lower()}. Quote it"
            message += ", with a unit if it is a duration" if "consumer" in path else ""
        case "string_pattern_mismatch":
            pattern = error["ctx"]["pattern"]
            meant = (meaning for part, meaning in _PATTERNS.items() if part in pattern)
            message = f"must {next(meant, f'match {pattern}')}"
        case "int_type" | "bool_type" if isinstance(given, str):
            kind = "a whole number" if error["type"] == "int_type" else "true or false"
            message = f"must be {kind}, with no quotes"
        case _:
            message = re.sub("^(Input|String|List) should", "must", message)
    return path, message
