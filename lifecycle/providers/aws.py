"""Detaches and terminates instances of an Auto Scaling group, as kOps does."""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Annotated, Any, NamedTuple

from lifecycle.kube import deadlines
from lifecycle.model.errors import NodelifeError
from lifecycle.model.policy import Updates
from lifecycle.model.provider import Answer, Capabilities, Intent, Outcome, ProviderAction, ProviderRequest, Target
from lifecycle.model.spec import Spec, doc
from lifecycle.providers.driver import Driver
from lifecycle.providers.guard import RefusedError, only_reading

# kOps's own tag, so that each tool knows what the other has detached.
DETACHED_TAG = "kops.k8s.io/detached-from-asg"
_PROVIDER_ID = re.compile(r"aws:///(?:(?P<region>[a-z]{2,4}(?:-[a-z]+)+-[0-9]+)[a-z0-9-]*/)?(?P<id>i-[0-9a-f]{8,17})")
_NOT_FOUND = "InvalidInstanceID.NotFound"
_REFUSALS = ("AccessDenied", "UnauthorizedOperation", "OperationNotPermitted", "ValidationError")
_creating_client = threading.Lock()  # a client may be shared between threads, but making one is not safe


class Instance(NamedTuple):
    id: str
    region: str
    state: str
    dns_name: str
    was_detached: bool
    group: str = ""
    lifecycle: str = ""  # its state in that group
    zone: str = ""

    @property
    def is_ending(self) -> bool:
        return self.state in ("shutting-down", "terminated") or self.lifecycle.startswith("Terminat")

    def is_behind(self, node_name: str) -> bool:
        """A kubelet reports any provider ID that it likes, but its credentials fix its node's name."""
        return node_name.partition(".")[0] in (self.id, self.dns_name.partition(".")[0])


@lru_cache(maxsize=64)
def client(service: str, region: str) -> Any:
    import boto3
    from botocore.config import Config

    limits = Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 1})
    with _creating_client:
        made = boto3.client(service, region_name=region, config=limits)
    made.meta.events.register("before-call", _refuse_if_overdue)
    return made


def _refuse_if_overdue(**_: object) -> None:
    """botocore has its own connections, so a call that has begun ends only at its timeouts."""
    deadlines.at_most(0)


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


@contextmanager
def _asking_aws() -> Iterator[None]:
    if find_spec("boto3") is None:
        raise NodelifeError("boto3 is missing; install nodelife[aws] where the workers run")
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        raise (RefusedError if _code(error) in _REFUSALS else NodelifeError)(str(error)) from error
    except BotoCoreError as error:
        raise NodelifeError(str(error)) from error


def _describe(region: str, instance_id: str) -> Instance | None:
    from botocore.exceptions import ClientError

    try:
        reservations = client("ec2", region).describe_instances(InstanceIds=[instance_id])["Reservations"]
    except ClientError as error:
        if _code(error) != _NOT_FOUND:
            raise
        return None
    if not reservations:
        return None
    found = reservations[0]["Instances"][0]
    was_detached = any(tag["Key"] == DETACHED_TAG for tag in found.get("Tags", ()))
    instance = Instance(instance_id, region, found["State"]["Name"], found.get("PrivateDnsName", ""), was_detached)
    members = client("autoscaling", region).describe_auto_scaling_instances(InstanceIds=[instance_id])
    for member in members["AutoScalingInstances"]:
        if member["LifecycleState"] != "Detached":
            return instance._replace(
                group=member["AutoScalingGroupName"],
                lifecycle=member["LifecycleState"],
                zone=member["AvailabilityZone"],
            )
    return instance


class AwsSpec(Spec, frozen=True):
    region: Annotated[str | None, doc("The region; unset, the one that the node is in.")] = None


class Aws(Driver[AwsSpec]):
    name, description, spec_type = "aws", "Detach and terminate in an Auto Scaling group.", AwsSpec
    capabilities = Capabilities(Updates.REPLACE, can_surge=True, surges_by_detaching=True, confirms_the_end=True)

    def check(self, intent: Intent | None) -> None:
        with _asking_aws():
            if intent is None:
                return
            target = intent.target
            if (instance := self._instance_of(target)) is None:
                raise RefusedError(f"the instance of Node {target.name} ({target.provider_id}) is not in this account")
            if intent.action is ProviderAction.UPDATE and instance.was_detached and not instance.group:
                raise RefusedError(
                    f"instance {instance.id} is detached already, so its Auto Scaling group launches no other for it; "
                    f"`nodelife terminate {target.name}` removes it"
                )
            if instance.group and not instance.is_ending and (why := _objection(instance, replace=intent.replace)):
                raise RefusedError(why)

    def call(self, request: ProviderRequest) -> Answer:
        with only_reading(), _asking_aws():
            instance = self._instance_of(request.target)
        with _asking_aws():
            if request.action is ProviderAction.SURGE:
                return _detach(instance)
            # EC2 forgets an instance about an hour after its end. `check` has seen that it existed.
            if instance is None or instance.state == "terminated":
                return Answer(Outcome.DONE, "the instance is terminated", machine_is_gone=True, was_turned_away=True)
            return _terminate(instance, replace=request.replace)

    def _instance_of(self, target: Target) -> Instance | None:
        if not (parts := _PROVIDER_ID.fullmatch(target.provider_id)):
            raise RefusedError(f"the providerID of Node {target.name} is not aws:///ZONE/INSTANCE")
        if not (region := self._spec.region or parts["region"]):
            raise RefusedError(f"the providerID of Node {target.name} has no zone; set spec.provider.aws.region")
        if parts["region"] not in (None, region):
            raise RefusedError(f"Node {target.name} is in {parts['region']}, not in {region}")
        instance = _describe(region, parts["id"])
        if instance is None or instance.is_ending:  # it loses its name and its group on the way out
            return instance
        if not instance.is_behind(target.name):
            raise RefusedError(f"instance {instance.id} ({instance.dns_name}) is not the machine of Node {target.name}")
        if not instance.group and not instance.was_detached:
            raise RefusedError(f"instance {instance.id} is in no Auto Scaling group")
        return instance


def _objection(instance: Instance, *, replace: bool) -> str:
    """What its Auto Scaling group would refuse, leave undone, or do to another instance."""
    found = client("autoscaling", instance.region).describe_auto_scaling_groups(AutoScalingGroupNames=[instance.group])
    for group in found["AutoScalingGroups"]:
        name = f"Auto Scaling group {instance.group}"
        suspended = {one["ProcessName"] for one in group.get("SuspendedProcesses", ())}
        if replace:
            return f"{name} would launch no other, as its process Launch is suspended" * ("Launch" in suspended)
        if group["DesiredCapacity"] <= group["MinSize"]:
            return f"{name} is at its minimum of {group['MinSize']}"
        staying = (one for one in group["Instances"] if one["LifecycleState"].startswith(("InService", "Pending")))
        sizes = Counter(one["AvailabilityZone"] for one in staying)
        fuller = [zone for zone, size in sizes.items() if size > sizes[instance.zone] > 0]
        if fuller and "AZRebalance" not in suspended:
            return (
                f"{name} would be out of balance without an instance in {instance.zone}, and could terminate one in "
                f"{min(fuller)} that is not drained; terminate one there first, or suspend its process AZRebalance"
            )
    return ""


def _detach(instance: Instance | None) -> Answer:
    """The group keeps its desired capacity, so it launches another."""
    if instance is None:
        raise RefusedError("the instance no longer exists")
    if instance.group and instance.lifecycle != "Detaching" and not instance.is_ending:
        # The tag goes first: once detached, nothing else tells it from an instance that never was in a group.
        tags = [{"Key": DETACHED_TAG, "Value": instance.group}]
        client("ec2", instance.region).create_tags(Resources=[instance.id], Tags=tags)
        client("autoscaling", instance.region).detach_instances(
            AutoScalingGroupName=instance.group, InstanceIds=[instance.id], ShouldDecrementDesiredCapacity=False
        )
    return Answer(Outcome.DONE, f"instance {instance.id} is detached")


def _terminate(instance: Instance, *, replace: bool) -> Answer:
    if instance.is_ending:  # asking again would lower the capacity again
        return Answer(Outcome.WORKING, f"instance {instance.id} is shutting down", was_turned_away=True)
    if instance.lifecycle == "Detaching":
        return Answer(Outcome.WORKING, f"instance {instance.id} is still leaving {instance.group}")
    if instance.group and not replace and (why := _objection(instance, replace=False)):  # another may have gone since
        return Answer(Outcome.RETRY, why, was_turned_away=True)
    if instance.group:
        client("autoscaling", instance.region).terminate_instance_in_auto_scaling_group(
            InstanceId=instance.id, ShouldDecrementDesiredCapacity=not replace
        )
    else:  # its group replaced it when it was detached, and no longer counts it
        client("ec2", instance.region).terminate_instances(InstanceIds=[instance.id])
    return Answer(Outcome.WORKING, f"instance {instance.id} is shutting down")
