"""Against moto's server, on loopback."""

import os

import msgspec
import pytest
from moto.server import ThreadedMotoServer

from lifecycle.model.provider import Outcome, Target
from lifecycle.providers import aws
from tests.providers.asking import ask, intent, provider, scale_down

REGION = "eu-west-1"
AWS = provider(None, aws={})


@pytest.fixture(scope="module", autouse=True)
def moto():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        yield
        server.stop()
        aws.client.cache_clear()


@pytest.fixture(scope="module")
def image(moto):
    """moto's first answer is slower than the provider's timeouts allow, so it is asked with a patient client."""
    import boto3

    boto3.client("autoscaling", region_name=REGION).describe_auto_scaling_groups()
    return boto3.client("ec2", region_name=REGION).describe_images()["Images"][0]["ImageId"]


class Group:
    def __init__(self, name, image):
        self.name, self.ec2, self.scaling = name, aws.client("ec2", REGION), aws.client("autoscaling", REGION)
        self.scaling.create_launch_configuration(LaunchConfigurationName=name, ImageId=image, InstanceType="t3.small")
        self.scaling.create_auto_scaling_group(
            AutoScalingGroupName=name,
            LaunchConfigurationName=name,
            MinSize=0,
            MaxSize=5,
            DesiredCapacity=2,
            AvailabilityZones=[f"{REGION}a"],
        )
        self.first, self.second = self.members()

    def describe(self):
        return self.scaling.describe_auto_scaling_groups(AutoScalingGroupNames=[self.name])["AutoScalingGroups"][0]

    def members(self):
        return [one["InstanceId"] for one in self.describe()["Instances"]]

    def instance(self, instance_id):
        return self.ec2.describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]

    def target(self, instance_id):
        return Target(self.instance(instance_id)["PrivateDnsName"], "uid", f"aws:///{REGION}a/{instance_id}")

    def state(self, instance_id):
        return self.instance(instance_id)["State"]["Name"]


@pytest.fixture
def group(unique, image):
    return Group(unique, image)


@pytest.mark.parametrize(
    ("action", "replace", "size"), [("update", True, 2), ("terminate", True, 2), ("terminate", False, 1)]
)
def test_terminates_once_and_is_done_when_aws_confirms_it(group, action, replace, size):
    target = group.target(group.first)
    assert (AWS.check(None), AWS.check(intent(target)), group.state(group.first)) == ("", "", "running")
    answers = [AWS.call(ask(target, action, replace=replace)) for _ in range(3)]

    assert [one.outcome for one in answers] == [Outcome.WORKING, Outcome.DONE, Outcome.DONE]
    assert answers[-1].machine_is_gone
    assert (group.state(group.first), group.state(group.second)) == ("terminated", "running")
    assert (group.describe()["DesiredCapacity"], len(group.members())) == (size, size)


def test_a_surge_detaches_once_and_the_later_removal_leaves_the_capacity_alone(group):
    target = group.target(group.first)
    assert [AWS.call(ask(target, "surge")).outcome for _ in range(2)] == [Outcome.DONE] * 2
    assert {"Key": aws.DETACHED_TAG, "Value": group.name} in group.instance(group.first)["Tags"]
    assert (group.state(group.first), AWS.check(scale_down(target))) == ("running", "")
    members = group.members()
    assert len(members) == 2
    assert group.first not in members

    AWS.call(ask(target, "terminate", replace=False))
    assert (group.state(group.first), group.describe()["DesiredCapacity"], group.members()) == (
        "terminated",
        2,
        members,
    )


def test_an_instance_that_is_detached_already_can_only_be_removed(group):
    target = group.target(group.first)
    assert AWS.check(intent(target)) == ""
    AWS.call(ask(target, "surge"))
    assert "detached already" in AWS.check(intent(target))
    assert AWS.check(scale_down(target)) == ""


@pytest.mark.parametrize(
    ("zones", "suspended", "problem"),
    [("ab", [], ""), ("aab", [], ""), ("abb", [], "AZRebalance"), ("abb", ["AZRebalance"], "")],
)
def test_a_scale_down_that_would_set_off_a_rebalance_is_refused(group, monkeypatch, zones, suspended, problem):
    """The first instance is in zone a. moto puts all in one zone."""
    instances = [{"AvailabilityZone": REGION + zone, "LifecycleState": "InService"} for zone in zones]
    found = group.describe() | {
        "Instances": instances,
        "SuspendedProcesses": [{"ProcessName": one} for one in suspended],
    }
    monkeypatch.setattr(group.scaling, "describe_auto_scaling_groups", lambda **_: {"AutoScalingGroups": [found]})
    target = group.target(group.first)

    said = AWS.check(scale_down(target))
    assert (problem in said, bool(said), AWS.check(intent(target))) == (True, bool(problem), "")
    AWS.call(ask(target, "terminate", replace=False))
    assert group.state(group.first) == ("running" if problem else "terminated")


def test_a_group_at_its_minimum_or_that_launches_nothing_is_refused_beforehand(group):
    target = group.target(group.first)
    group.scaling.update_auto_scaling_group(AutoScalingGroupName=group.name, MinSize=2)
    group.scaling.suspend_processes(AutoScalingGroupName=group.name, ScalingProcesses=["Launch"])
    assert "minimum of 2" in AWS.check(scale_down(target))
    assert "Launch is suspended" in AWS.check(intent(target))


def test_a_node_may_be_named_after_its_instance(group):
    assert AWS.check(intent(msgspec.structs.replace(group.target(group.first), name=group.first))) == ""


@pytest.mark.parametrize("action", ["update", "surge", "terminate"])
def test_a_node_that_reports_another_instance_gets_nothing_done(group, action):
    target = msgspec.structs.replace(group.target(group.first), provider_id=f"aws:///{REGION}a/{group.second}")

    assert "is not the machine of" in AWS.check(intent(target))
    assert AWS.call(ask(target, action)).outcome is Outcome.FAILED
    assert sorted(group.members()) == sorted([group.first, group.second])


def test_an_instance_in_no_group_is_left_alone(group, image):
    lone = group.ec2.run_instances(ImageId=image, MinCount=1, MaxCount=1)["Instances"][0]["InstanceId"]

    assert "is in no Auto Scaling group" in AWS.check(intent(group.target(lone)))
    assert (AWS.call(ask(group.target(lone))).outcome, group.state(lone)) == (Outcome.FAILED, "running")


@pytest.mark.parametrize(
    ("provider_id", "region", "problem"),
    [
        (f"aws:///{REGION}a/i-0123456789abcdef0", None, "is not in this account"),
        ("aws:///i-0123456789abcdef0", None, "has no zone"),
        ("aws:///us-west-2-lax-1a/i-0123456789abcdef0", REGION, f"is in us-west-2, not in {REGION}"),
        ("gce://project/zone/n1", None, "is not aws:///ZONE/INSTANCE"),
        ("", None, "is not aws:///ZONE/INSTANCE"),
    ],
)
def test_check_names_an_instance_that_cannot_be_found(image, provider_id, region, problem):
    assert problem in provider(None, aws={"region": region}).check(intent(Target("n1", "uid", provider_id)))


@pytest.mark.parametrize(
    ("code", "outcome"),
    [("ValidationError", Outcome.FAILED), ("AccessDenied", Outcome.FAILED), ("Throttling", Outcome.RETRY)],
)
def test_errors_that_moto_does_not_produce(group, monkeypatch, code, outcome):
    def refuse(**_):
        raise group.scaling.exceptions.ClientError({"Error": {"Code": code, "Message": "as AWS says"}}, "Terminate")

    monkeypatch.setattr(group.scaling, "terminate_instance_in_auto_scaling_group", refuse)
    answer = AWS.call(ask(group.target(group.first), "terminate", replace=False))
    assert answer.outcome is outcome
    assert "as AWS says" in answer.message


def test_an_instance_that_a_lifecycle_hook_holds_is_not_counted_out_twice(group, monkeypatch):
    member = {
        "AutoScalingGroupName": group.name,
        "LifecycleState": "Terminating:Wait",
        "AvailabilityZone": f"{REGION}a",
    }
    held = {"AutoScalingInstances": [member]}
    monkeypatch.setattr(group.scaling, "describe_auto_scaling_instances", lambda **_: held)

    assert AWS.call(ask(group.target(group.first), "terminate", replace=False)).outcome is Outcome.WORKING
    assert group.describe()["DesiredCapacity"] == 2


def test_a_missing_boto3_is_named(monkeypatch):
    monkeypatch.setattr(aws, "find_spec", lambda _: None)
    assert "install nodelife[aws]" in AWS.check(None)
