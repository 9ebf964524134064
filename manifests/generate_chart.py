"""Generate the Helm chart from the kustomize base. `make manifests` runs this.

With only `image` set, the chart renders the base's objects, less its Namespace. Only values.schema.json is
written by hand.
"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from poisonpolicy import __version__

Object = dict[str, Any]

BASE = Path(__file__).with_name("base")
CHART = Path(__file__).with_name("chart")

_NOTICE = "Generated from manifests/base by `make manifests`. Do not edit."
_NAMESPACE = "poisonpolicy-system"
_OPERATOR = "poisonpolicy-operator"
_IMAGE = 'required "Build and push the image, and pass its name with --set image=..." .Values.image | quote'
_WATCHED = "uniq .Values.watchNamespaces"
_OPTIONAL_POD_FIELDS: Object = {
    "imagePullSecrets": [],
    "priorityClassName": "",
    "tolerations": [],
    "affinity": {},
}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


class _Actions:
    """YAML cannot hold a template action, so each has a stand-in until the YAML is text."""

    def __init__(self) -> None:
        self._texts: list[str] = []

    def value(self, expression: str) -> str:
        return self._stand_in("VALUE", _action(expression))

    def block(self, opening: str, *lines: str) -> str:
        """Stands as a key or a list item, and replaces that line."""
        return self._stand_in("BLOCK", _block(opening, "\n".join(lines)))

    def optional(self, field: str, value: str) -> Object:
        return {self.block(f"with .Values.{value}", f"{field}: {_action('toJson .')}"): None}

    def dump(self, manifest: Object) -> str:
        text = yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, width=110)
        text = text.replace("{{", _action('"{{"')).replace(_NAMESPACE, _action("quote $.Release.Namespace"))
        text = re.sub(r"<VALUE (\d+)>", lambda found: self._texts[int(found[1])], text)
        return "---\n" + re.sub(r"(?m)^( *)(?:- )?<BLOCK (\d+)>.*", self._indented, text).rstrip()

    def _indented(self, found: re.Match[str]) -> str:
        return "\n".join(found[1] + line for line in self._texts[int(found[2])].splitlines())

    def _stand_in(self, kind: str, text: str) -> str:
        self._texts.append(text)
        return f"<{kind} {len(self._texts) - 1}>"


def _action(expression: str) -> str:
    return "{{ " + expression + " }}"


def _block(opening: str, text: str) -> str:
    return "{{- " + opening + " }}\n" + text + "\n{{- end }}"


def files() -> dict[str, str]:
    """By path within the chart."""
    project = tomllib.loads((BASE.parents[1] / "pyproject.toml").read_text())["project"]
    chart = {
        "apiVersion": "v2",
        "name": project["name"],
        "description": project["description"],
        "version": __version__,
        "appVersion": __version__,
        # For native sidecars.
        "kubeVersion": ">=1.29.0-0",
    }
    values: Object = {"image": "", "watchNamespaces": [], "installCRDs": True}
    templates = {}
    for source in _sources(BASE):
        manifests = [each for each in yaml.safe_load_all(source.read_bytes()) if each["kind"] != "Namespace"]
        if manifests:
            parts = ["{{- /* " + _NOTICE + " */}}", *(_template(each, values) for each in manifests)]
            templates[f"templates/{source.name}"] = "\n".join(parts) + "\n"
    return templates | {
        name: f"# {_NOTICE}\n{yaml.safe_dump(content, sort_keys=False)}"
        for name, content in (("Chart.yaml", chart), ("values.yaml", values))
    }


def _sources(directory: Path) -> Iterator[Path]:
    for name in yaml.safe_load((directory / "kustomization.yaml").read_bytes())["resources"]:
        yield from _sources(directory / name) if (directory / name).is_dir() else [directory / name]


def _template(manifest: Object, values: Object) -> str:
    """Adds the defaults of what it makes settable to `values`."""
    actions = _Actions()
    match manifest["kind"]:
        case "CustomResourceDefinition":
            # Templates, unlike a crds/ folder, are upgraded. Kept, or an uninstall would delete every policy.
            manifest["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
            return _block("if .Values.installCRDs", actions.dump(manifest))
        case "ClusterRole" | "ClusterRoleBinding" if manifest["metadata"]["name"] == _OPERATOR:
            everywhere = actions.dump(manifest)
            for typed in (manifest, manifest.get("roleRef", {"kind": ""})):
                typed["kind"] = typed["kind"].removeprefix("Cluster")
            manifest["metadata"]["namespace"] = actions.value("quote .")
            return _block(f"range {_WATCHED}", actions.dump(manifest) + "\n{{- else }}\n" + everywhere)
        case "MutatingWebhookConfiguration":
            for webhook in manifest["webhooks"]:
                only = f"- {{key: kubernetes.io/metadata.name, operator: In, values: {_action('toJson .')}}}"
                webhook["namespaceSelector"]["matchExpressions"].append(
                    actions.block(f"with {_WATCHED}", only)
                )
        case "Deployment":
            _open_deployment(manifest["spec"], values, actions)
    return actions.dump(manifest)


def _open_deployment(spec: Object, values: Object, actions: _Actions) -> None:
    pod = spec["template"]["spec"]
    [container] = pod["containers"]
    for holder, field in ((spec, "replicas"), (container, "resources"), (pod, "nodeSelector")):
        values[field], holder[field] = holder[field], actions.value(f"toJson .Values.{field}")
    for field, default in _OPTIONAL_POD_FIELDS.items():
        values[field] = default
        pod |= actions.optional(field, field)
    values["podAnnotations"] = {}
    spec["template"]["metadata"] |= actions.optional("annotations", "podAnnotations")
    for variable in container["env"]:
        if variable.get("value") == container["image"]:
            variable["value"] = actions.value(_IMAGE)
    container["image"] = actions.value(_IMAGE)
    container["args"].append(actions.block(f"range {_WATCHED}", f"- --watch-namespace={_action('.')}"))


if __name__ == "__main__":
    for outdated in CHART.glob("templates/*"):
        outdated.unlink()
    for name, text in files().items():
        (CHART / name).write_text(text)
