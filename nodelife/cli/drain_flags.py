"""The flags that `drain` and `plan` share: which pods go, and what they may cost."""

from typing import Annotated, Any

from lifecycle.model.holds import DrainOptions
from nodelife.cli.parameters import Option
from nodelife.cli.targets import read_selector

Force = Annotated[bool | None, Option(help="Also evict pods that have no controller.")]
DeleteData = Annotated[
    bool | None,
    Option("--delete-emptydir-data/--no-delete-emptydir-data", help="Also evict pods that have emptyDir data."),
]
AllowDowntime = Annotated[bool | None, Option(help="Let only disruption budgets limit evictions, as kubectl does.")]
IgnoreDoNotDisrupt = Annotated[bool | None, Option(help="Also evict pods that ask autoscalers not to.")]
PodSelector = Annotated[str, Option(help="Evict only the pods with these labels.")]
DisableEviction = Annotated[bool, Option(help="Delete the pods, past their budgets and their workloads' limits.")]
Surge = Annotated[
    bool | None, Option(help="Start a pod's replacement first where it would have to wait. On by default.")
]


def policy_fields(*, pod_selector: str, disable_eviction: bool, **switches: bool | None) -> dict[str, Any]:
    """Only what was given, so that the rest comes from the node's group."""
    fields = {**switches, "pod_selector": str(read_selector(pod_selector)) or None}
    fields["disable_eviction"] = disable_eviction or None
    spelt = dict(zip(DrainOptions.__struct_fields__, DrainOptions.__struct_encode_fields__, strict=True))
    return {spelt[name]: value for name, value in fields.items() if value is not None}
