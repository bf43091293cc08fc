"""Secrets that providers are pointed at. Their content appears in no message."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.kubeconfig import context_in
from lifecycle.model.errors import NodelifeError
from lifecycle.model.objects import Part
from lifecycle.model.spec import SecretRef

# These would run a program, or send one of this machine's files to a server of the Secret's choosing.
_NOT_INLINE = ("exec", "auth-provider", "tokenFile", "client-certificate", "client-key", "certificate-authority")


class Secret(Part, frozen=True):
    data: Mapping[str, bytes] = {}


def read_entries(api: Api, name: str, namespace: str) -> Mapping[str, bytes]:
    """Read on every use, so that a rotated Secret takes effect at once."""
    if (secret := api.find(paths.of(paths.SECRETS, name, namespace), Secret)) is None:
        raise NodelifeError(f"Secret {namespace}/{name} does not exist")
    return secret.data


def read_secret(api: Api, ref: SecretRef) -> bytes:
    if not (value := read_entries(api, ref.name, ref.namespace).get(ref.key, b"")).strip():
        raise NodelifeError(f"Secret {ref.namespace}/{ref.name} has nothing under the key {ref.key}")
    return value


def cluster_of(api: Api, ref: SecretRef | None) -> Api:
    """The cluster that the Secret's kubeconfig names, or this one if there is no Secret."""
    return api if ref is None else _connect(read_secret(api, ref), f"Secret {ref.namespace}/{ref.name}")


@lru_cache(maxsize=16)
def _connect(kubeconfig: bytes, source: str) -> Api:
    try:
        document = yaml.safe_load(kubeconfig)
        if outside := _not_inline(document):
            raise NodelifeError(f"the kubeconfig in {source} uses {outside}; put the credentials in it instead")
        return Api(context_in([(document, Path())]))
    except yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError:
        # The cause may quote the file.
        raise NodelifeError(f"{source} does not hold a usable kubeconfig") from None


def _not_inline(document: Any) -> str:
    entries = [entry[kind] or {} for kind in ("user", "cluster") for entry in document.get(f"{kind}s") or ()]
    return next((key for key in _NOT_INLINE if any(key in entry for entry in entries)), "")
