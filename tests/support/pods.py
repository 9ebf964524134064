"""Pods as users write them."""

import json


def pod(policies="orders", *, annotations=None, **spec):
    """An opted-in pod. With `policies=None` it names no policy."""
    named = {} if policies is None else {"poisonpolicy.dev/policies": policies}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": "app-",
            "labels": {"poisonpolicy.dev/inject": "true"},
            "annotations": named | (annotations or {}),
        },
        "spec": {"containers": [{"name": "app", "image": "app"}]} | spec,
    }


def sidecar_of(admitted):
    [sidecar] = [each for each in admitted["spec"]["initContainers"] if each["name"] == "poisonpolicy"]
    return sidecar


def admits(kubectl, manifest):
    return kubectl.succeeds("create", "--dry-run=server", "--filename=-", stdin=json.dumps(manifest))
