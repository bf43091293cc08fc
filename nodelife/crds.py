"""The CustomResourceDefinitions, generated from the classes that read the resources."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import inspect

from lifecycle.model import names
from lifecycle.model.calendar import DATE_LENGTH, DATE_OR_TIME, Freeze, Window
from lifecycle.model.gates import Gate, ResourceGate
from lifecycle.model.groups import GroupStatus
from lifecycle.model.objects import Condition
from lifecycle.model.policy import FleetSpec, GroupSpec, HealthPolicy, Remedy, Updates
from lifecycle.model.provider import Capabilities
from lifecycle.model.selector import Requirement
from lifecycle.model.spec import WORDING
from lifecycle.model.triggers import OWN_CONDITIONS, OWN_KEYS, Trigger, TriggerAction, When
from lifecycle.providers.table import PROVIDERS, ProviderSpec

Schema = dict[str, Any]
IsAble = Callable[[Capabilities], bool]

_PROVIDERS = {driver.name: driver.capabilities for driver in PROVIDERS}
_IS_ZERO = "(type({0}) == int ? {0} == 0 : {0}.matches('^ *0+ *{1} *$'))"
_NO_SURGE = _IS_ZERO.format("self.rollout.maxSurge", "%?")

_LIST_KEYS: Mapping[type, str] = {Condition: "type", Gate: "name", Trigger: "name"}

# Conditions are shared with Nodes, so their class carries no text for `kubectl explain`.
_CONDITION_DOCS = {
    "conditions": "The latest observations, one of each type.",
    "type": "What the condition is about.",
    "status": "True, False or Unknown.",
    "reason": "The cause, in one word.",
    "message": "The cause, for people.",
    "lastTransitionTime": "When the status last changed.",
    "lastHeartbeatTime": "When the condition was last written.",
    "observedGeneration": "The generation that the condition describes.",
}


def _rule(rule: str, message: str, field: str = "") -> Schema:
    return {"rule": rule, "message": message} | ({"fieldPath": field} if field else {})


def _exactly_one(what: str, fields: list[str]) -> Schema:
    given = " + ".join(f"(has(self.{name}) ? 1 : 0)" for name in fields)
    return _rule(f"{given} == 1", f"name exactly one {what}: {', '.join(fields)}")


def _has_provider(is_able: IsAble) -> str:
    able = (f"has(self.provider.{name})" for name, capabilities in _PROVIDERS.items() if is_able(capabilities))
    return f"has(self.provider) && ({' || '.join(able)})"


_KNOWN_ZONE = _rule(
    # Evaluation fails for a zone that the server does not know. It also knows offsets and Local; we do not.
    "self.timeZone.matches('^[A-Za-z]') && self.timeZone != 'Local'"
    " && timestamp('2000-01-01T00:00:00Z').getHours(self.timeZone) >= 0",
    "timeZone must be an IANA name such as Europe/Berlin",
)
_REMEDIES: Mapping[Remedy, IsAble] = {
    Remedy.REBOOT: lambda can: can.updates is not Updates.REPLACE,
    Remedy.FENCE: lambda can: can.can_fence,
}
_TRIGGER_ACTIONS: Mapping[TriggerAction, IsAble] = {
    TriggerAction.UPDATE: lambda _: True,
    TriggerAction.REPLACE: lambda can: can.can_terminate,
}

# What `read_group` would report as a problem, refused before it is stored.
_RULES: Mapping[type, list[Schema]] = {
    Requirement: [
        _rule(
            "!(self.operator in ['In', 'NotIn']) || (has(self.values) && size(self.values) > 0)",
            "In and NotIn need at least one value",
        )
    ],
    Gate: [_exactly_one("of these", ["prometheus", "resource", "webhook"])],
    ResourceGate: [
        _rule("self.apiVersion != 'v1' || self.kind.lowerAscii() != 'secret'", "a gate cannot read a Secret", ".kind")
    ],
    When: [
        _exactly_one("of these", ["condition", "taint", "label"]),
        _rule(
            f"!(has(self.condition) && self.condition in {json.dumps(OWN_CONDITIONS)})"
            f" && !(has(self.taint) && self.taint in {json.dumps(OWN_KEYS)})",
            "nodelife's own work sets that, so the trigger would never clear",
        ),
    ],
    Trigger: [
        _rule(
            "!has(self.deadline) || self.action in ['Drain', 'Replace']", "a deadline goes only with Drain or Replace"
        )
    ],
    HealthPolicy: [
        _rule(
            "!has(self.remediation) || self.remediation.all(a, self.remediation.exists_one(b, a == b)) && "
            "(!('Replace' in self.remediation) || self.remediation[size(self.remediation) - 1] == 'Replace')",
            "have each remedy once, and nothing after Replace",
            ".remediation",
        )
    ],
    Freeze: [
        _KNOWN_ZONE,
        _rule(
            # A date beside a time depends on the zone, so only the service compares those.
            f"size(self.from) == {DATE_LENGTH} ? size(self.until) != {DATE_LENGTH} || self.until >= self.from"
            f" : size(self.until) == {DATE_LENGTH} || timestamp(self.until) > timestamp(self.from)"
            " || int(self.until.substring(0, 4)) > int(self.from.substring(0, 4)) + 1",  # also if a timestamp overflows
            "a freeze must end after it begins",
        ),
    ],
    Window: [_KNOWN_ZONE],
    ProviderSpec: [_exactly_one("provider", list(_PROVIDERS))],
    GroupSpec: [
        _rule(
            "(has(self.selector.matchLabels) && size(self.selector.matchLabels) > 0)"
            " || (has(self.selector.matchExpressions) && size(self.selector.matchExpressions) > 0)",
            "the selector is empty; it must name the group's nodes",
            ".selector",
        ),
        _rule(
            f"!{_IS_ZERO.format('self.rollout.maxUnavailable', '')} || !{_NO_SURGE}",
            "maxUnavailable and maxSurge are both 0, so nothing could ever start",
            ".rollout",
        ),
        *(
            _rule(
                f"!self.health.repair || !('{remedy}' in self.health.remediation) || {_has_provider(is_able)}",
                f"the group's provider cannot {remedy.lower()} a machine",
                ".health.remediation",
            )
            for remedy, is_able in _REMEDIES.items()
        ),
        *(
            _rule(
                f"!has(self.triggers) || self.triggers.all(one, one.action != '{action}') || {_has_provider(is_able)}",
                f"a trigger needs a provider that can {action.lower()} a machine",
                ".triggers",
            )
            for action, is_able in _TRIGGER_ACTIONS.items()
        ),
        *(
            _rule(
                f"!has(self.provider) || !has(self.provider.{name}) || {_NO_SURGE}",
                f"the {name} provider cannot surge; set maxSurge to 0",
                ".rollout.maxSurge",
            )
            for name, capabilities in _PROVIDERS.items()
            if not capabilities.can_surge
        ),
    ],
}


def _given(**keywords: Any) -> Schema:
    return {key: value for key, value in keywords.items() if value is not None}


def _schema(kind: inspect.Type) -> Schema:
    match kind:
        case inspect.Metadata():
            return _given(description=(kind.extra_json_schema or {}).get("description")) | _schema(kind.type)
        case inspect.UnionType():
            return _union([member for member in kind.types if not isinstance(member, inspect.NoneType)])
        case inspect.StructType():
            return _object(kind)
        case inspect.VarTupleType():
            return _list(kind)
        case inspect.DictType(value_type=inspect.AnyType()):
            return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        case inspect.DictType():
            return _given(type="object", additionalProperties=_schema(kind.value_type), maxProperties=kind.max_length)
        case inspect.EnumType():
            values = [member.value for member in kind.cls]
            return {"type": "string", "enum": values, "maxLength": max(map(len, values))}  # for a rule's cost estimate
        case inspect.LiteralType():
            return {"type": "string", "enum": list(kind.values)}
        case inspect.StrType():
            return _given(type="string", minLength=kind.min_length, maxLength=kind.max_length) | _form(kind.pattern)
        case inspect.IntType():
            return _given(type="integer", format="int64", minimum=kind.ge, maximum=kind.le)
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.DateTimeType():
            return {"type": "string", "format": "date-time"}
    raise TypeError(f"a CRD cannot hold {kind}")


def _form(pattern: str | None) -> Schema:
    """As a rule, since the server would answer a mismatch of `pattern` with the pattern itself."""
    if pattern is None:
        return {}
    rule = f"self.matches(r'{pattern}')"
    if pattern == DATE_OR_TIME:  # evaluation fails for a day that does not exist
        rule += f" && timestamp(self.substring(0, {DATE_LENGTH}) + 'T00:00:00Z').getFullYear() >= 0"
    return {"x-kubernetes-validations": [_rule(rule, WORDING[pattern])]}


def _union(members: list[inspect.Type]) -> Schema:
    """None is left out, as the server drops a null. The only other union that it knows is a count or a string."""
    if len(members) == 1:
        return _schema(members[0])
    bounds = {key: value for member in members for key, value in _schema(member).items()}
    del bounds["type"], bounds["format"]
    for rule in bounds["x-kubernetes-validations"]:
        rule["rule"] = f"type(self) == int || {rule['rule']}"
    return bounds | {"x-kubernetes-int-or-string": True, "anyOf": [{"type": "integer"}, {"type": "string"}]}


def _list(kind: inspect.VarTupleType) -> Schema:
    schema = _given(type="array", items=_schema(kind.item_type), minItems=kind.min_length, maxItems=kind.max_length)
    if isinstance(kind.item_type, inspect.StructType) and (key := _LIST_KEYS.get(kind.item_type.cls)):
        return schema | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    return schema


def _object(kind: inspect.StructType) -> Schema:
    schema = _given(
        type="object",
        required=[field.encode_name for field in kind.fields if field.required] or None,
        properties={field.encode_name: _property(field) for field in kind.fields},
    )
    return schema | ({"x-kubernetes-validations": _RULES[kind.cls]} if kind.cls in _RULES else {})


def _property(field: inspect.Field) -> Schema:
    schema = _schema(field.type)
    if "description" not in schema:
        schema["description"] = _CONDITION_DOCS[field.encode_name]
    if isinstance(field.default, msgspec.Struct):
        # The server fills in an object's defaults only if the object is there.
        has_defaults = any("default" in inner for inner in schema["properties"].values())
        return schema | ({"default": {}} if has_defaults else {})
    if field.default in (msgspec.NODEFAULT, None, (), ""):
        return schema
    return schema | {"default": msgspec.json.decode(msgspec.json.encode(field.default))}


def _column(name: str, kind: str, path: str, *, wide: bool = False) -> Schema:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition(kind: str, field: str = "status") -> str:
    return f'.status.conditions[?(@.type=="{kind}")].{field}'


def _crd(kind: str, root: Schema, spec: Schema, columns: list[Schema]) -> Schema:
    plural = f"{kind.lower()}s"
    properties = {
        "apiVersion": {"type": "string", "description": "The version of this schema."},
        "kind": {"type": "string", "description": "The kind of this object."},
        "metadata": {"type": "object"},
        "spec": {"description": "What is asked for.", **spec},
        "status": {"description": "What nodelife reports.", **_schema(inspect.type_info(GroupStatus))},
    }
    version = {
        "name": names.API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            _column("Nodes", "integer", ".status.nodes"),
            _column("Ready", "integer", ".status.readyNodes"),
            _column("Up-to-date", "integer", ".status.upToDateNodes"),
            _column("Unavailable", "integer", ".status.unavailableNodes"),
            _column("Preserved", "integer", ".status.preservedNodes", wide=True),
            _column("Rolling-out", "string", _condition(names.ROLLING_OUT)),
            *columns,
            _column("Age", "date", ".metadata.creationTimestamp"),
        ],
        "schema": {"openAPIV3Schema": {"type": "object", **root, "properties": properties}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), "categories": ["nodelife"]},
            "versions": [version],
        },
    }


def node_group_crd() -> Schema:
    root = {"description": "Nodes that are updated, repaired and terminated under one policy.", "required": ["spec"]}
    columns = [
        _column("Progressing", "string", _condition(names.PROGRESSING)),
        _column("Reason", "string", _condition(names.PROGRESSING, "reason"), wide=True),
    ]
    spec = _schema(inspect.type_info(GroupSpec))
    description = spec["properties"]["provider"]["description"]
    spec["properties"]["provider"] = {"description": description, **_schema(inspect.type_info(ProviderSpec))}
    return _crd("NodeGroup", root, spec, columns)


def fleet_crd() -> Schema:
    only = _rule(f"self.metadata.name == '{names.FLEET_NAME}'", f"the only Fleet is named {names.FLEET_NAME}")
    root = {"description": "Policy and status across all NodeGroups.", "x-kubernetes-validations": [only]}
    return _crd("Fleet", root, _schema(inspect.type_info(FleetSpec)) | {"default": {}}, [])
