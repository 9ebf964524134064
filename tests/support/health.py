"""A resource's health, as Flux and Argo CD judge it."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support.programs import program

CHECKS = Path(__file__).parents[2] / "manifests/gitops/argocd-health.yaml"
ARGO_FOR_KSTATUS = {"Current": "Healthy", "InProgress": "Progressing", "Failed": "Degraded"}


def kstatus(resource):
    """The rules of kstatus, Flux's health check, for a kind that it does not know."""
    metadata, status = resource["metadata"], resource.get("status", {})
    if "deletionTimestamp" in metadata:
        return "Terminating"
    if status.get("observedGeneration", metadata["generation"]) != metadata["generation"]:
        return "InProgress"
    found = [(it["type"], it["status"]) for it in status.get("conditions", [])]
    for kind, holds in found:
        if holds == "True" and kind in ("Reconciling", "Stalled"):
            return "Failed" if kind == "Stalled" else "InProgress"
    return "Current" if dict(found).get("Ready", "True") == "True" else "InProgress"


def argo(resource):
    """The status and message from the shipped Lua, which like Argo CD we run without the string library."""
    key = f"resource.customizations.health.poisonpolicy.dev_{resource['kind']}"
    check = yaml.safe_load(CHECKS.read_text())["data"][key]
    script = f"""
        obj = {_lua(resource)}
        getmetatable("").__index, string, math, io, os = nil
        local health = (function() {check} end)()
        print(health.status, health.message)
    """
    done = subprocess.run([program("lua"), "-"], input=script, capture_output=True, text=True, timeout=60)
    assert done.stderr == ""
    return tuple(done.stdout.rstrip("\n").split("\t"))


def _lua(value):
    match value:
        case dict():
            return "{" + ",".join(f"[{_lua(key)}]={_lua(it)}" for key, it in value.items()) + "}"
        case list():
            return "{" + ",".join(map(_lua, value)) + "}"
        case str():
            return '"' + "".join(f"\\{byte:03}" for byte in value.encode()) + '"'
    return "nil" if value is None else json.dumps(value)
