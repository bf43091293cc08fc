"""The admission policy: nobody signs as another, and what is dangerous needs a permission of its own.

It looks only at those of our keys that a write changes, so it refuses no other write.
"""

import json
import re

from lifecycle.kube.api import Json
from lifecycle.model import limits, names, signatures, work

# Verbs on the resource `nodes` of our API group. They exist only in RBAC.
TERMINATE, FORCE, MANAGE = "terminate", "force", "manage"
NO_POLICIES = (
    "Kubernetes before 1.30 has no admission policies, so no name is verified, "
    "and whoever may patch nodes may also terminate them"
)

_SIGNED = (names.TERMINATE, names.ROLL, names.CHANGED_BY, names.PRESERVED_BY)  # and every hold
_MARKS = (
    *(names.MARKS, names.PROGRESS, names.PRESERVED_UNTIL, names.PRESERVED_BY, names.UPDATED_AT, names.DECLINED_AT),
    *(names.SKIPPED, names.WAITING, names.FAILING, names.FAILED, names.CONTROL_PLANE_PEERS, names.MACHINE_SHIELD),
    *(names.LAST_JOB, names.LAST_RESET, names.REBOOT_CHECK, names.REMEDIES, names.TRIGGERS),
)
# What a drainer may write in a request. Any other key needs the verb `force`, and so does one that is added later.
HARMLESS_KEYS = (
    *("user", "holder", "reason", "id", "timeout", "surge", "podSelector", "skipWaitForDeleteTimeout"),
    *("replacementTimeout", "volumeDetachTimeout", "loadBalancerDelay", "batch", "position", "size", "maxParallel"),
    *("matchExpressions", "key", "operator", "values", "note", "at", "until"),
)

_STRING = r'"(?:[^"\\]|\\.)*"'
_LOOKS_LIKE_JSON = r"^[\pZ\pC]*\{"
_KEYS = "|".join(re.sub("(?=[A-Z])", "[ _-]?", key) for key in HARMLESS_KEYS)
# CEL cannot parse JSON. But every key is followed by a colon, so outside strings only these may have one.
_IS_HARMLESS = (
    rf'(?is)^(?:[^":]|{_STRING}|"(?:{_KEYS})"\s*:|"\w+"\s*:\s*false|"on[ _-]?timeout"\s*:\s*"(?:wait|abort)"'
    rf'|"matchLabels"\s*:\s*\{{(?:[^"{{}}]|{_STRING})*\}})*$'
)
# A key that is, or may be unescaped to, `user`. The service ignores these, but a person who reads one might not.
_NAMES_A_USER = (
    rf'(?is)^(?:[^"{{]|{_STRING}|\{{(?:[^"{{}}]|{_STRING})*\}})*"(?:[\s_-]*user[\s_-]*|[^"]*\\u00[4-7][235][^"]*)"\s*:'
)
_IS_NARROWING = r'^(?:"[a-z0-9.-]+",?)+\],"onlySince":"[^"\\]+"\}$'


def _may(verb: str) -> str:
    return f"authorizer.group('{names.GROUP}').resource('nodes').name(object.metadata.name).check('{verb}').allowed()"


def _text(value: object) -> str:
    """JSON's strings and lists are CEL's too."""
    return json.dumps(value)


def _variables() -> dict[str, str]:
    finalizer = "has({0}.metadata.finalizers) && " + f"'{names.FINALIZER}' in " + "{0}.metadata.finalizers"
    return {
        "new": "has(object.metadata.annotations) ? object.metadata.annotations : {}",
        "old": "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}",
        "written": (
            "variables.new == variables.old ? [] : "  # as for every heartbeat
            f"variables.new.filter(k, k.contains('{names.GROUP}/'))"
            ".filter(k, !(k in variables.old) || variables.old[k] != variables.new[k])"
        ),
        "requests": (
            f"variables.written.filter(k, k in {_text(_SIGNED)} "
            f"|| k.startsWith('{names.DRAIN_PREFIX}') || k.startsWith('{names.CORDON_PREFIX}'))"
        ),
        "drains": f"variables.written.filter(k, k.startsWith('{names.DRAIN_PREFIX}') || k == '{names.TERMINATE}')",
        "signature": (
            f"{_text(signatures.START + chr(34))} + "
            r"""request.userInfo.username.replace('\\', '\\\\').replace('"', '\\"') + '"'"""
        ),
        "narrowsRoll": (
            f"'{names.ROLL}' in variables.old && [variables.old['{names.ROLL}']].all(old, old.endsWith('}}') && "
            """!old.contains(',"only":[') && [old.substring(0, old.size() - 1) + ',"only":['].all(start, """
            f"variables.new['{names.ROLL}'].startsWith(start) && "
            f"variables.new['{names.ROLL}'].substring(start.size()).matches({_text(_IS_NARROWING)})))"
        ),
        "changesMarks": (
            f"{_text(_MARKS)}.exists(k, k in variables.written || k in variables.old && !(k in variables.new)) "
            f"|| ({finalizer.format('object')}) != (oldObject != null && {finalizer.format('oldObject')})"
        ),
    }


def _validations() -> list[Json]:
    def refusal(expression: str, message: str) -> Json:
        said = f"{_text('nodelife: ')} + request.userInfo.username + {_text(' ' + message)}"
        return {"expression": expression, "messageExpression": said, "reason": "Forbidden"}

    def lacks(verb: str) -> str:
        return f"That takes the verb {verb} on nodes.{names.GROUP}, as in the ClusterRole nodelife-operator"

    is_json = f"variables.new[k].matches({_text(_LOOKS_LIKE_JSON)})"
    is_long = f"variables.new[k].size() > {limits.REQUEST_BYTES}"  # a pattern would cost too much, and none is read
    after_the_first_key = "variables.new[k].substring(variables.new[k].indexOf('{') + 1)"
    unsigned = f"(is_own ? variables.new[k].substring(variables.signature.size()) : {after_the_first_key})"
    is_honest = (
        "[variables.new[k].startsWith(variables.signature)].all(is_own, "
        f"(is_own || !variables.new[k].startsWith({_text(signatures.START)})) && "
        f"({is_long} || !{is_json} || !{unsigned}.matches({_text(_NAMES_A_USER)})))"
    )
    return [
        refusal(
            f"variables.requests.all(k, k == '{names.ROLL}' && variables.narrowsRoll || {is_honest})",
            'may not write a request that names another user. Leave "user" out, or use the nodelife command',
        ),
        refusal(
            f"!('{names.TERMINATE}' in variables.written) || {_may(TERMINATE)}",
            f"may not terminate this node. {lacks(TERMINATE)}",
        ),
        refusal(
            f"variables.drains.size() == 0 || {_may(FORCE)} || "
            f"variables.drains.all(k, !{is_json} || !({is_long}) && variables.new[k].matches({_text(_IS_HARMLESS)}))",
            f"may not use an option that bypasses a budget, destroys data or is unknown. {lacks(FORCE)}",
        ),
        refusal(
            f"!variables.changesMarks || {_may(MANAGE)}",
            f"may not change the annotations or the finalizer that nodelife keeps on this node. {lacks(MANAGE)}",
        ),
    ]


def admission_policy() -> list[Json]:
    """The policy and its binding."""

    def rule(group: str, *resources: str) -> Json:
        return {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources}

    # A write to a Node's status can change its annotations too. That of a custom resource cannot.
    rules = [rule("", "nodes", "nodes/status"), rule(names.GROUP, "nodegroups", "fleets")]
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": rules},
        "variables": [{"name": name, "expression": expression} for name, expression in _variables().items()],
        "validations": _validations(),
    }
    binding = {"policyName": names.ADMISSION_POLICY, "validationActions": ["Deny"]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": names.ADMISSION_POLICY}}
    return [
        head | {"kind": work.ADMISSION_POLICY, "spec": policy},
        head | {"kind": work.ADMISSION_BINDING, "spec": binding},
    ]
