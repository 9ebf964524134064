"""The committed CRDs, and the page that explains their conditions."""

from pathlib import Path

from poisonpolicy.api.crd import definitions, files
from poisonpolicy.api.pauses import PauseCause
from poisonpolicy.api.status import Reason

ROOT = Path(__file__).parents[2]


def fields(schema, path=""):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        if name != "metadata":
            yield f"{path}.{name}", field
            yield from fields(field, f"{path}.{name}")


def test_the_committed_crds_are_current():
    committed = {name: (ROOT / "crds" / name).read_text() for name in files()}
    assert committed == files(), "run: python -m poisonpolicy.api.crd crds"


def test_every_field_is_described():
    for definition in definitions():
        found = dict(fields(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]))
        assert found.keys() & {".status.conditions.reason", ".spec.filter.headers.name"}
        assert [path for path, field in found.items() if not field.get("description")] == []


def test_every_reason_is_explained():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    assert [reason for reason in (*Reason, *PauseCause) if f"| `{reason}` |" not in page] == []
