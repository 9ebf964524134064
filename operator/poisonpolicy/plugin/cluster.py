"""The plugin's requests to Kubernetes, made as the user of the kubeconfig."""

import json
import logging
import os
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from kubernetes import config
from kubernetes.client import ApiClient, ApiException, Configuration
from urllib3.exceptions import HTTPError

from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.options import Target

# As in `api`, whose models would cost every command a fifth of a second to import.
API_VERSION = "poisonpolicy.dev/v1alpha1"
POLICIES, ACTIONS = "poisonpolicies", "deadletteractions"

Object = dict[str, Any]

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PAGE = 500


class UnreachableError(PluginError):
    """The API server gave no answer. It may yet."""


class NotFoundError(PluginError):
    pass


class Cluster:
    def __init__(self, target: Target, seconds: float = 30) -> None:
        self._target = target
        self._seconds = seconds
        configuration = Configuration()
        configuration.retries = 0
        logging.getLogger("urllib3").setLevel(logging.ERROR)
        try:
            self.context, namespace = _load(target, configuration)
        except yaml.YAMLError:
            # Not its text, which quotes the file.
            raise PluginError("the kubeconfig is not valid YAML") from None
        except (config.ConfigException, OSError) as error:
            raise PluginError(f"cannot use the kubeconfig: {error}") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise PluginError("the kubeconfig has a malformed entry. Try kubectl config view") from None
        self.namespace = target.namespace or namespace
        self._api = ApiClient(configuration)

    def command(self, verb: str, policy: str) -> str:
        """One to suggest, which reaches the same cluster and namespace."""
        target = self._target
        flags = {"-n": target.namespace, "--context": target.context, "--kubeconfig": target.kubeconfig}
        given = [word for flag, value in flags.items() if value for word in (flag, str(value))]
        return shlex.join(["kubectl", "poison", verb, policy, *given])

    def place(self, policy: str) -> str:
        """For a question whose answer must not be meant for another cluster."""
        return f"{self.namespace}/{policy} (context {self.context})"

    def get(self, plural: str, name: str) -> Object:
        return self._request("GET", self._path(plural, name))

    def create(self, plural: str, body: Object) -> Object:
        return self._request("POST", self._path(plural), {"fieldValidation": "Strict"}, body)

    def delete(self, plural: str, name: str) -> None:
        self._request("DELETE", self._path(plural, name))

    def list(self, plural: str, *, everywhere: bool = False) -> list[Object]:
        path = f"/apis/{API_VERSION}/{plural}" if everywhere else self._path(plural)
        items: list[Object] = []
        token = ""
        while True:
            page = self._request("GET", path, {"limit": _PAGE, "continue": token})
            items += page["items"]
            if not (token := page["metadata"].get("continue")):
                return items

    def _path(self, *parts: str) -> str:
        if {*parts, self.namespace} & {"", ".", ".."}:
            raise PluginError("a name cannot be empty, . or ..")
        return f"/apis/{API_VERSION}/namespaces/" + "/".join(quote(it, "") for it in (self.namespace, *parts))

    def _request(
        self, method: str, path: str, query: Object | None = None, body: Object | None = None
    ) -> Object:
        _, url, headers, content, _ = self._api.param_serialize(
            method,
            path,
            query_params=[*(query or {}).items()],
            header_params={"Accept": "application/json", "Content-Type": "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )
        # kubectl ignores the line break that ends a token's file. The library would send it.
        headers = {name: value.strip() for name, value in headers.items()}
        try:
            response = self._api.call_api(method, url, headers, content, _request_timeout=self._seconds)
            text = response.read()  # type: ignore[no-untyped-call]
        except (HTTPError, ApiException, OSError) as error:
            cause = getattr(error, "reason", None) or error
            raise UnreachableError(f"cannot reach {self._api.configuration.host}: {cause}") from None
        except ValueError:
            # Not its text, which quotes the token.
            raise PluginError("the kubeconfig's token has a character that cannot be sent") from None
        try:
            reply = dict(json.loads(text))
        except (ValueError, TypeError):
            reply = {}
        if response.status < 300 and reply:
            return reply
        if response.status == 404 and not reply.get("details"):
            raise PluginError("this cluster lacks poisonpolicy's CRDs. Check the context, or install them")
        message = reply.get("message") or f"the API server answered {response.status} {response.reason}"
        if response.status == 404:
            raise NotFoundError(message)
        if response.status == 403 and method == "POST":
            message += ". Reading or moving dead letters needs the role poisonpolicy-on-call"
        raise (UnreachableError if response.status >= 500 or response.status == 429 else PluginError)(message)


def _load(target: Target, configuration: Configuration) -> tuple[str, str]:
    """Return the context's name and its namespace."""
    paths = str(target.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    files = [file for path in paths.split(os.pathsep) if path and (file := Path(path).expanduser()).exists()]
    if not files and not target.kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
        return "in-cluster", _POD_NAMESPACE.read_text().strip()
    contents = {
        file: content for file in files if isinstance(content := yaml.safe_load(file.read_bytes()), dict)
    }
    if not contents:
        raise PluginError(f"there is no kubeconfig at {paths}. Set KUBECONFIG, or give --kubeconfig")
    # For kubectl the first file that names a current context decides. The library would take the last.
    name = target.context or next(filter(None, (it.get("current-context") for it in contents.values())), None)
    for context in (each for it in contents.values() for each in it.get("contexts") or ()):
        if context.get("name") == name:
            config.load_kube_config(os.pathsep.join(map(str, contents)), name, configuration)  # type: ignore[no-untyped-call]
            return str(name), context["context"].get("namespace") or "default"
    raise PluginError(
        f"the kubeconfig has no context {name}" if name else "the kubeconfig has no current context"
    )
