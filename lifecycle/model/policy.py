"""What users write: the specs of NodeGroup and Fleet. The CRD schemas are generated from these classes."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import force_setattr

from lifecycle.model import limits
from lifecycle.model.calendar import DateOrTime, Freeze, Window, instant_of
from lifecycle.model.gates import Gate
from lifecycle.model.selector import Selector
from lifecycle.model.spec import Duration, Name, Spec, doc, text
from lifecycle.model.text import duration
from lifecycle.model.triggers import Trigger

SHELL_IMAGE = "busybox:1.37"

Amount = (
    Annotated[int, Meta(ge=0)]
    | Annotated[
        str, text(r"^ *([0-9]{1,9}|(100|[0-9]{1,2}) *%) *$", "a count such as 2, or a percentage such as 25%", 16)
    ]
)
HookNames = Annotated[tuple[Name, ...], Meta(max_length=limits.HOOKS)]


def _tidy_amounts(spec: Spec, *fields: str) -> None:
    """A count in quotes becomes a number, and a percentage loses its spaces and leading zeros."""
    for name in fields:
        if isinstance(given := getattr(spec, name), str):
            number = int(given.replace("%", ""))
            force_setattr(spec, name, f"{number}%" if "%" in given else number)


class Behavior(StrEnum):
    DRAIN = "Drain"
    SKIP = "Skip"
    WAIT_COMPLETED = "WaitCompleted"


class OnTimeout(StrEnum):
    WAIT = "Wait"
    ABORT = "Abort"
    FORCE = "Force"


class Start(StrEnum):
    MANUAL = "Manual"
    AUTOMATIC = "Automatic"


class Updates(StrEnum):
    REBOOT = "Reboot"
    REPLACE = "Replace"
    IN_PLACE = "InPlace"


class Remedy(StrEnum):
    REBOOT = "Reboot"
    FENCE = "Fence"
    REPLACE = "Replace"


class Approval(StrEnum):
    NONE = "None"
    AFTER_CANARY = "AfterCanary"


class DrainRule(Spec, frozen=True):
    pod_selector: Annotated[Selector, doc("The pods that this rule is for; all, if empty.")] = Selector()
    namespace_selector: Annotated[Selector, doc("The labels of their namespaces; all, if empty.")] = Selector()
    behavior: Annotated[Behavior, doc("Evict the pods, leave them, or wait for them to finish.")] = Behavior.DRAIN
    order: Annotated[int | None, doc("Lower goes first. Unset: 0, but last for system-critical pods.")] = None
    force: Annotated[bool, doc("Allow evicting these pods although they have no controller.")] = False
    delete_empty_dir_data: Annotated[bool, doc("Allow evicting these pods although they have local data.")] = False
    allow_downtime: Annotated[bool, doc("Let only disruption budgets limit the eviction of these pods.")] = False
    ignore_do_not_disrupt: Annotated[bool, doc("Allow evicting these pods although they ask not to be.")] = False
    surge: Annotated[bool | None, doc("Whether to replace these pods first. Unset: as the drain says.")] = None


class DrainPolicy(Spec, frozen=True):
    timeout: Annotated[Duration, doc("How long a drain may take, from when evictions may begin. 0: no limit.")] = "2h"
    on_timeout: Annotated[
        OnTimeout,
        doc("Wait: keep asking and raise the alarm. Abort: stop evicting. Force: delete pods that were refused."),
    ] = OnTimeout.WAIT
    force: Annotated[bool, doc("Allow evicting pods that have no controller.")] = False
    delete_empty_dir_data: Annotated[bool, doc("Allow evicting pods that have a disk-backed emptyDir.")] = False
    allow_downtime: Annotated[bool, doc("Let only disruption budgets limit evictions, as kubectl does.")] = False
    surge: Annotated[bool, doc("Start a pod's replacement first, where its eviction would have to wait.")] = True
    ignore_do_not_disrupt: Annotated[bool, doc("Allow evicting pods that ask autoscalers not to.")] = False
    delete_local_volumes: Annotated[bool, doc("Allow ending a machine to which a bound volume is pinned.")] = False
    replacement_timeout: Annotated[Duration, doc("How long a replacement pod may take to be Ready.")] = "10m"
    load_balancer_delay: Annotated[Duration, doc("From leaving the load balancers to the provider call.")] = "30s"
    volume_detach_timeout: Annotated[Duration, doc("How long to wait for evicted pods' volumes to detach.")] = "2m"
    rules: Annotated[
        tuple[DrainRule, ...],
        doc("Order and behaviour for chosen pods. The first match applies.", max_length=limits.RULES),
    ] = ()


class UpToDate(Spec, frozen=True):
    kubelet_version: Annotated[
        str | None, doc("The kubelet version that members must report: v1.34.3, 1.34 or >=1.34.3.")
    ] = None
    kernel_version: Annotated[str | None, doc("The kernel version that members must report.")] = None
    os_image: Annotated[str | None, doc("The OS image that members must report.")] = None
    labels: Annotated[Mapping[str, str], doc("Labels that members must carry.")] = {}
    max_age: Annotated[Duration | None, doc("How long ago a member may have been created or updated.")] = None
    rollout_after: Annotated[DateOrTime | None, doc("Once this has passed, older members are out of date.")] = None
    reboot_required: Annotated[bool, doc("A member is out of date while its OS says that it needs a reboot.")] = False
    reboot_check_image: Annotated[str, doc("The image of the pod that looks for that. It needs a shell.")] = SHELL_IMAGE

    def __post_init__(self) -> None:
        if self.rollout_after:
            instant_of(self.rollout_after)


class Rollout(Spec, frozen=True):
    start: Annotated[Start, doc("Manual: wait for `nodelife roll`. Automatic: update what is out of date.")] = (
        Start.MANUAL
    )
    max_unavailable: Annotated[
        Amount, doc("How many members may be out of service. A percentage rounds down, to at least 1.")
    ] = 1
    max_surge: Annotated[Amount, doc("How many extra machines a rollout may add. A percentage rounds up.")] = 0
    one_zone_at_a_time: Annotated[bool, doc("Update nodes of one zone only, at any time.")] = False
    return_timeout: Annotated[Duration, doc("For a node to come back, or its replacement to join.")] = "30m"
    min_ready_seconds: Annotated[int, doc("How long a new or updated node must stay healthy.", ge=0, le=604800)] = 0
    skip_timeout: Annotated[Duration, doc("How long a manual roll stays open for the nodes that it skipped.")] = "24h"
    windows: Annotated[
        tuple[Window, ...], doc("When updates may happen; always, if empty.", max_length=limits.WINDOWS)
    ] = ()
    freezes: Annotated[tuple[Freeze, ...], doc("When updates may not happen.", max_length=limits.WINDOWS)] = ()
    approval: Annotated[Approval, doc("AfterCanary: after the first node, wait for `nodelife approve`.")] = (
        Approval.NONE
    )
    gates: Annotated[
        tuple[Gate, ...], doc("All must be open before a node is cordoned for an update.", max_length=limits.GATES)
    ] = ()

    def __post_init__(self) -> None:
        _tidy_amounts(self, "max_unavailable", "max_surge")

    @property
    def surges(self) -> bool:
        return self.max_surge not in (0, "0%")


class Hooks(Spec, frozen=True):
    pre_drain: Annotated[HookNames, doc("Hooks that the drain waits for.")] = ()
    pre_action: Annotated[HookNames, doc("Hooks that the provider call waits for.")] = ()
    post_action: Annotated[HookNames, doc("Hooks that the operation waits for before it frees its slot.")] = ()


class HealthPolicy(Spec, frozen=True):
    timeout: Annotated[Duration, doc("How long a member may be unhealthy before it is Failed.")] = "10m"
    creation_timeout: Annotated[Duration, doc("How long a new member may be Pending before it is Failed.")] = "20m"
    conditions: Annotated[tuple[str, ...], doc("Node conditions that must be False, where present.")] = (
        "KernelDeadlock",
        "ReadonlyFilesystem",
        "DiskPressure",
        "NetworkUnavailable",
    )
    repair: Annotated[bool, doc("Repair Failed members, one at a time.")] = False
    remediation: Annotated[
        tuple[Remedy, ...], doc("What a repair tries, in order and each once.", min_length=1, max_length=len(Remedy))
    ] = (Remedy.REPLACE,)
    max_unhealthy: Annotated[
        Amount, doc("With more unhealthy members than this, automation halts. A percentage rounds up.")
    ] = "20%"

    def __post_init__(self) -> None:
        _tidy_amounts(self, "max_unhealthy")


class Preservation(Spec, frozen=True):
    timeout: Annotated[Duration, doc("How long a node stays preserved.")] = "96h"
    auto_preserve_max: Annotated[int, doc("How many Failed members to preserve unasked.", ge=0)] = 0


class GroupSpec(Spec, frozen=True):
    selector: Annotated[Selector, doc("The member nodes. Never empty. A node in two groups is left alone.")]
    paused: Annotated[bool, doc("Stop everything automatic in this group.")] = False
    up_to_date: Annotated[UpToDate, doc("What makes a member out of date.")] = UpToDate()
    rollout: Annotated[Rollout, doc("How out-of-date members are updated.")] = Rollout()
    drain: Annotated[DrainPolicy, doc("How members are drained.")] = DrainPolicy()
    hooks: Annotated[Hooks, doc("Hook annotations to stamp on the node for each operation.")] = Hooks()
    health: Annotated[HealthPolicy, doc("When a member is Failed, and what happens then.")] = HealthPolicy()
    triggers: Annotated[
        tuple[Trigger, ...], doc("What to do about a condition, a taint or a label.", max_length=limits.TRIGGERS)
    ] = ()
    preservation: Annotated[Preservation, doc("Keeping failed members for diagnosis.")] = Preservation()
    drain_on_delete: Annotated[bool, doc("Hold `kubectl delete node` with a finalizer until drained.")] = False
    provider: Annotated[dict[str, Any] | None, doc("What acts on the machines. Exactly one kind.")] = None

    @property
    def replacement_timeout(self) -> str:
        """An automatic operation waits no longer for a pod than it would for a machine."""
        return min(self.drain.replacement_timeout, self.rollout.return_timeout, key=duration)


class Hypervisors(Spec, frozen=True):
    enabled: Annotated[bool, doc("Keep a Hypervisor for each node that runs virtual machines.")] = False
    selector: Annotated[Selector, doc("Narrows which of those nodes count.")] = Selector()
    image: Annotated[str, doc("The image of the signalling pod. It needs a shell.")] = SHELL_IMAGE


class FleetSpec(Spec, frozen=True):
    paused: Annotated[bool, doc("Stop everything automatic in every group.")] = False
    max_unavailable: Annotated[
        Amount | None, doc("A cap across all groups. A percentage rounds down, to at least 1.")
    ] = None
    hypervisors: Annotated[Hypervisors, doc("Nodes that run virtual machines.")] = Hypervisors()

    def __post_init__(self) -> None:
        _tidy_amounts(self, "max_unavailable")
