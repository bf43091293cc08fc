"""The part of `release` and `uninstall` that ends a hypervisor maintenance which we began."""

from lifecycle.kube import hypervisors
from lifecycle.kube.api import Api
from lifecycle.kube.errors import ApiError
from lifecycle.model.errors import NodelifeError
from lifecycle.model.hypervisor import Subject, Verb, Write
from lifecycle.model.objects import Node
from lifecycle.rules.hypervisor.evacuation import release_patch

MOST_TRIES = 10


def end_maintenance(api: Api, node: Node, *, purge: bool) -> list[str]:
    """Returns what was undone, and what cannot be."""
    for _ in range(MOST_TRIES):
        if (hypervisor := hypervisors.hypervisor_of(api, node)) is None:
            return []
        stays = hypervisor.maintenance_is_ours and hypervisor.is_frozen
        said = ["its Hypervisor stays in termination, which the CRD does not let anyone clear"] if stays else []
        if not (patch := release_patch(hypervisor, purge=purge)):
            return said
        try:
            hypervisors.send(api, node.name, Write(Verb.PATCH, Subject.HYPERVISOR, patch), hypervisor)
        except ApiError as error:
            if error.code not in (404, 409):
                raise
        else:
            return ["hypervisor maintenance ended" if "spec" in patch else "marks on its Hypervisor removed", *said]
    raise NodelifeError(f"the Hypervisor {node.name} keeps changing. Run this again")
