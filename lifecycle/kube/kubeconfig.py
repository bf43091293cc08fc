"""Finding the cluster and its credentials, as kubectl does."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from kubernetes import config
from kubernetes.client import Configuration

from lifecycle.model.errors import NodelifeError


def load_configuration(kubeconfig: str | None, context: str | None) -> Any:
    """Read the named file, else KUBECONFIG, else the default file, else the pod's service account."""
    configuration = Configuration()
    path = kubeconfig or os.environ.get("KUBECONFIG")
    default = Path.home() / ".kube" / "config"
    try:
        if not path and not default.exists() and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            with _raising_what_plugins_log():
                config.load_kube_config(path or str(default), context, configuration, persist_config=False)
    except (config.ConfigException, OSError, yaml.YAMLError, TypeError, ValueError) as error:
        # A YAML error quotes the file, which holds credentials.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else str(error).rstrip(".")
        raise NodelifeError(
            f"cannot use the kubeconfig {path or default}: {cause}. Set KUBECONFIG, --kubeconfig or --context"
        ) from error
    return configuration


@contextmanager
def _raising_what_plugins_log() -> Iterator[None]:
    """The official client only logs that a credential plugin has failed, and goes on as nobody."""
    failures, thread = [], threading.get_ident()

    def catch(record: logging.LogRecord) -> bool:
        is_ours = record.thread == thread and record.funcName == "_load_from_exec_plugin"
        failures.extend([record.getMessage()] * is_ours)
        return not is_ours

    logging.getLogger().addFilter(catch)
    try:
        yield
    finally:
        logging.getLogger().removeFilter(catch)
    if failures:
        cause = " ".join(failures[0].split())[:300].rstrip(".")
        raise NodelifeError(f"the kubeconfig's credential plugin has failed: {cause}. Run it by hand to see why")
