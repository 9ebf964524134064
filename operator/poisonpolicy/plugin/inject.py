"""`inject`: the webhook's own injection, applied to the pod templates in manifests."""

import json
import sys
from typing import Any

from jsonpatch import JsonPatchException, JsonPointerException, apply_patch

from poisonpolicy import __version__
from poisonpolicy.plugin import manifests
from poisonpolicy.plugin.dialect import dump_yaml
from poisonpolicy.plugin.manifests import Finding, Manifest
from poisonpolicy.plugin.options import Format
from poisonpolicy.plugin.terminal import err, line, show_data
from poisonpolicy.webhook.annotations import INJECT_LABEL, RefusedPodError
from poisonpolicy.webhook.injection import Object, inject

# A Pod, a PodTemplate, a CronJob, and every other workload, whoever defines its kind.
_TEMPLATES = {"Pod": (), "PodTemplate": ("template",), "CronJob": ("spec", "jobTemplate", "spec", "template")}
_WORKLOAD_TEMPLATE = ("spec", "template")


def run(paths: list[str], recursive: bool, image: str | None, output: Format | None) -> None:
    found, results, changed = manifests.read(paths, recursive), [], []
    image = image or f"localhost/poisonpolicy:{__version__}"
    for manifest in found.manifests:
        result, findings = injected(manifest, image)
        results.append(result)
        found.findings += findings
        if result != manifest.body:
            changed.append(manifest.title)
    manifests.stop_at_errors(found.findings)
    if output is Format.JSON:
        show_data(
            results[0] if len(results) == 1 else {"apiVersion": "v1", "kind": "List", "items": results},
            output,
        )
    else:
        sys.stdout.write(dump_yaml(results))
    for title in changed:
        err.print(line(f"{title}: added the sidecar, with image {image}"))
    if not changed:
        err.print(
            line(f'Nothing changed: no pod template has the label {INJECT_LABEL}: "true" and no sidecar.')
        )


def injected(manifest: Manifest, image: str) -> tuple[Object, list[Finding]]:
    """Return the manifest with its sidecar, or as it was if it asks for none or is refused."""
    body = manifest.body
    path = _TEMPLATES.get(body["kind"], _WORKLOAD_TEMPLATE)
    labels, annotations = (*path, "metadata", "labels"), (*path, "metadata", "annotations")
    if (label := _at(body, (*labels, INJECT_LABEL))) is None:
        if path and _at(body, path) and _at(body, ("metadata", "labels", INJECT_LABEL)) == "true":
            misplaced = "has no effect here. Put it, and the annotation, on the pod template"
            return body, [manifest.finding(("metadata", "labels", INJECT_LABEL), misplaced, "warning")]
        return body, []
    given = _at(body, annotations)
    texts = {(*annotations, name): it for name, it in (given.items() if isinstance(given, dict) else ())}
    for where, value in (texts | {(*labels, INJECT_LABEL): label}).items():
        if not isinstance(value, str | None):
            return body, [manifest.finding(where, "must be text. Quote it")]
    try:
        prefix = "".join(f"/{part}" for part in path)
        patch = [step | {"path": prefix + step["path"]} for step in inject(_at(body, path), image)]
        # A copy by way of JSON, since a deep copy would keep sharing the lists that YAML aliases share.
        return apply_patch(json.loads(json.dumps(body)), patch, in_place=True), []
    except RefusedPodError as refusal:
        return body, [manifest.finding(annotations, str(refusal))]
    except (AttributeError, TypeError, JsonPatchException, JsonPointerException):
        return body, [manifest.finding(path, "is not a valid pod template")]


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
