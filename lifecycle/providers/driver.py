"""What each provider declares and does."""

from typing import Any, ClassVar

from lifecycle.kube.api import Api
from lifecycle.model.provider import Answer, Capabilities, Intent, MachineState, ProviderRequest, Target
from lifecycle.model.spec import Spec

Rule = tuple[str, str, str]  # of RBAC: an API group, resources and verbs


class Driver[S: Spec]:
    """Plain code that raises NodelifeError, or RefusedError if asking again would not help."""

    name: ClassVar[str]  # its key under spec.provider
    description: ClassVar[str]
    spec_type: ClassVar[type[Any]]
    capabilities: ClassVar[Capabilities]
    namespace_rules: ClassVar[tuple[Rule, ...]] = ()  # in our own namespace
    cluster_rules: ClassVar[tuple[Rule, ...]] = ()

    def __init__(self, spec: S, api: Api) -> None:
        self._spec, self._api = spec, api

    @classmethod
    def capabilities_of(cls, spec: S) -> Capabilities:
        return cls.capabilities

    def check(self, intent: Intent | None) -> None:
        """Raise whatever can be foreseen, and change nothing. With None, only the set-up is checked."""
        raise NotImplementedError

    def call(self, request: ProviderRequest) -> Answer:
        """Take the next step toward the request, and say how it stands. It is safe to repeat, and never sleeps."""
        raise NotImplementedError

    # These two are for a provider whose own controller is a neighbour.

    def describe(self, target: Target) -> MachineState:
        raise NotImplementedError

    def shield(self, target: Target, *, is_wanted: bool) -> None:
        """Set our shield on the machine if it has none, or lift it if it is ours."""
        raise NotImplementedError
