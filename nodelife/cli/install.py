"""`nodelife install` and `nodelife uninstall`."""

from typing import Annotated

import yaml

from lifecycle.kube.api import Json
from nodelife import manifests
from nodelife.admission import NO_POLICIES
from nodelife.cli.common import Context, Kubeconfig, cluster, say
from nodelife.cli.parameters import Option
from nodelife.roles import NAMESPACE
from nodelife.upgrade import upgrade_groups

DryRun = Annotated[bool, Option("--dry-run", help="Print the YAML, and change nothing.")]
Force = Annotated[bool, Option("--force", help="Go on although there are holds or operations, and end them.")]


def _print_yaml(objects: list[Json]) -> None:
    print(yaml.safe_dump_all(objects, sort_keys=False, width=120), end="")


def install(dry_run: DryRun = False, kubeconfig: Kubeconfig = None, context: Context = None) -> None:
    """Add the CRDs, the roles, the admission policy and the Fleet, or bring them up to date."""
    if dry_run:
        _print_yaml(manifests.manifests())
        return
    api = cluster(kubeconfig, context)
    for line in upgrade_groups(api):
        say(line)
    manifests.install(api)
    if not manifests.has_admission_policies(api):
        say(f"warning: {NO_POLICIES}", error=True)
    say(f"Installed in {api.host}. `kubectl explain nodegroup.spec` describes a group.")


def uninstall(
    dry_run: DryRun = False, force: Force = False, kubeconfig: Kubeconfig = None, context: Context = None
) -> None:
    """Remove the groups, the CRDs, the roles and nodelife's annotations on nodes. The history stays."""
    from nodelife import removal

    if dry_run:
        _print_yaml(removal.removable())
        return
    api = cluster(kubeconfig, context)
    if not force:
        removal.refuse_if_busy(api)
    for line in removal.uninstall(api):
        say(line)
    say(f"Uninstalled from {api.host}. The namespace {NAMESPACE} stays, with whatever you keep in it.")
