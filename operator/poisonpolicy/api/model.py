"""The base of every resource model, and the field types that they share.

A constraint that a schema keyword cannot express is a `Rule`: its CEL for the API server stands next to
its Python, so that an offline check gives the same verdict.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, GetJsonSchemaHandler, model_validator
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

from poisonpolicy.api.durations import DURATION_PATTERN, parse_duration

GROUP = "poisonpolicy.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

VALIDATIONS = "x-kubernetes-validations"


@dataclass(frozen=True)
class Rule:
    """One constraint. Annotate a field's type with it, or list it in a model's `rules`."""

    message: str
    cel: str
    # None for a rule on `oldSelf`: only the API server knows the previous version.
    holds: Callable[[Any], object] | None = None
    field: str = ""

    def check(self, value: Any) -> Any:
        if self.holds and not self.holds(value):
            raise ValueError(f"{self.field}: {self.message}" if self.field else self.message)
        return value

    def add_to(self, schema: dict[str, Any]) -> dict[str, Any]:
        path = {"fieldPath": f".{self.field}"} if self.field else {}
        schema[VALIDATIONS] = [
            *schema.get(VALIDATIONS, []),
            {"rule": self.cel, "message": self.message} | path,
        ]
        return schema

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self.check, handler(source))

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return self.add_to(handler(core))


def without_nulls(given: Any) -> Any:
    """The API server treats a key with no value as absent."""
    if isinstance(given, dict):
        return {key: value for key, value in given.items() if value is not None}
    return given


def _add_rules(schema: dict[str, Any], model: type["Model"]) -> None:
    for rule in model.rules:
        rule.add_to(schema)


class Model(BaseModel):
    """Unknown fields are ignored, so that an operator can read what a newer CRD stores."""

    model_config = ConfigDict(
        alias_generator=to_camel, frozen=True, use_attribute_docstrings=True, json_schema_extra=_add_rules
    )
    rules: ClassVar[tuple[Rule, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        return without_nulls(given)

    @model_validator(mode="after")
    def _check_rules(self) -> Self:
        for rule in self.rules:
            rule.check(self)
        return self


class Metadata(Model):
    name: str
    namespace: str = "default"
    uid: str = ""


def at_most_bytes(limit: int) -> Rule:
    return Rule(
        f"must be at most {limit} bytes of UTF-8",
        f"size(bytes(self)) <= {limit}",
        lambda text: len(text.encode()) <= limit,
    )


def lasting(least: str, most: str) -> Rule:
    fraction = "[.][0-9]+ms"
    return Rule(
        f"must be from {least} to {most}, in whole milliseconds",
        f"duration(self) >= duration('{least}') && duration(self) <= duration('{most}')"
        f" && !self.matches('{fraction}')",
        lambda text: (
            parse_duration(least) <= parse_duration(text) <= parse_duration(most)
            and not re.search(fraction, text)
        ),
    )


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
PRINTABLE = r"^[^\x00-\x1f\x7f]*$"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
# With a space for the T, too: some tools rewrite an unquoted time that way.
RFC3339 = f"^[12][0-9]{{3}}-[0-9]{{2}}-[0-9]{{2}}[T ]{_CLOCK}:[0-5][0-9]([.][0-9]{{1,9}})?(Z|[+-]{_CLOCK})$"

Duration = Annotated[str, Field(pattern=DURATION_PATTERN, max_length=32)]
NamespaceName = Annotated[str, Field(pattern=f"^{_LABEL}$", max_length=63)]
ObjectName = Annotated[str, Field(pattern=rf"^{_LABEL}(\.{_LABEL})*$", max_length=253)]


class SecretReference(Model):
    name: ObjectName
    """The Secret's name. It is always read from the namespace of the resource that names it."""
