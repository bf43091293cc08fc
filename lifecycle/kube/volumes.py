"""Reading the volumes that are attached or pinned to nodes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lifecycle.kube import paths
from lifecycle.kube.api import Api
from lifecycle.kube.node_workloads import find_all
from lifecycle.model.affinity import names_of
from lifecycle.model.objects import Node
from lifecycle.model.volumes import Attachment, LocalVolume, PersistentVolume, PersistentVolumeClaim


def attachments_on(api: Api, node_name: str, *, since: str = "") -> list[Attachment]:
    return [
        one for one in api.cached_items(paths.ATTACHMENTS, Attachment, since=since) if one.spec.node_name == node_name
    ]


def attached_claims(api: Api, node_name: str, keys: Iterable[str], *, since: str) -> frozenset[str]:
    volumes = {one.spec.source.persistent_volume_name for one in attachments_on(api, node_name, since=since)} - {""}
    claims = find_all(api, paths.CLAIMS, keys, PersistentVolumeClaim) if volumes else {}
    return frozenset(key for key, claim in claims.items() if claim.spec.volume_name in volumes)


def local_volumes(api: Api, nodes: Sequence[Node]) -> dict[str, tuple[LocalVolume, ...]]:
    """By node name. A volume counts while its claim exists, whether or not a pod uses it."""
    by_name = {name: node for node in nodes for name in names_of(node)}
    pinned: dict[str, list[PersistentVolume]] = defaultdict(list)
    for volume in api.cached_items(paths.VOLUMES, PersistentVolume):
        if volume.claim:
            named = {by_name[value].name: by_name[value] for value in volume.affinity_values if value in by_name}
            for node in nodes if volume.is_a_path and not named else named.values():
                if volume.is_pinned_to(node):
                    pinned[node.name].append(volume)
    claims = find_all(
        api, paths.CLAIMS, {volume.claim for own in pinned.values() for volume in own}, PersistentVolumeClaim
    )

    def is_bound(volume: PersistentVolume) -> bool:
        claim = claims.get(volume.claim)
        return claim is not None and claim.spec.volume_name == volume.name and not claim.goes_with_its_pod

    return {
        node.name: tuple(LocalVolume(one.name, one.claim) for one in pinned[node.name] if is_bound(one))
        for node in nodes
    }
