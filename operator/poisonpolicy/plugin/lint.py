"""`lint`: what the API server would refuse, with file and line."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from poisonpolicy.plugin import manifests
from poisonpolicy.plugin.inject import injected
from poisonpolicy.plugin.manifests import Finding, Manifest
from poisonpolicy.plugin.options import Format
from poisonpolicy.plugin.terminal import counted, line, show, show_data
from poisonpolicy.plugin.validation import is_ours, validate


def run(paths: list[str], recursive: bool, output: Format | None) -> bool:
    """Return whether everything is valid."""
    found = manifests.read(paths, recursive)
    findings, checked = [*found.findings, *_repeats(found.manifests)], 0
    for manifest in found.manifests:
        if is_ours(manifest):
            checked += 1
            findings += validate(manifest)[1]
        else:
            # The webhook is part of the API server's verdict on a pod.
            result, refusals = injected(manifest, image="sidecar")
            checked += bool(refusals) or result != manifest.body
            findings += refusals
    findings.sort(key=lambda it: (it.file, it.line))
    errors = sum(finding.severity == "error" for finding in findings)
    skipped = len(found.manifests) - checked
    if output:
        totals = {"valid": not errors, "files": found.files, "checked": checked, "skipped": skipped}
        show_data(totals | {"findings": [*map(asdict, findings)]}, output)
        return not errors
    summary = (
        f"{counted(errors, 'error')} in {counted(checked, 'resource')} of {counted(found.files, 'file')}."
    )
    others = f" Skipped {counted(skipped, 'other resource')}." if skipped else ""
    show(
        [
            *(line((str(it), "red" if it.severity == "error" else "yellow")) for it in findings),
            line((summary, "bold red" if errors else "green"), others),
        ]
    )
    return not errors


def _repeats(found: list[Manifest]) -> Iterator[Finding]:
    """Only within a folder: others may be for other clusters, or be overlays of it."""
    first: dict[tuple[Path, str, str], Manifest] = {}
    for manifest in filter(is_ours, found):
        metadata = manifest.body.get("metadata")
        if isinstance(metadata, dict) and metadata.get("name"):
            identity = Path(manifest.file).parent, str(metadata.get("namespace") or ""), manifest.title
            if (earlier := first.setdefault(identity, manifest)) is not manifest:
                message = f"is also at {earlier.file}:{earlier.node.line}. Applied together, only one is kept"
                yield manifest.finding(("metadata", "name"), message, "warning")
