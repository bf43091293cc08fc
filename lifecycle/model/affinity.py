"""Node affinity, as pods and volumes have it."""

from lifecycle.model import names
from lifecycle.model.objects import Node, Part


class NodeRequirement(Part, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        match self.operator:
            case "In" | "NotIn":
                return (value in self.values) == (self.operator == "In")
            case "Exists" | "DoesNotExist":
                return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(self.values[0])
        except ValueError, IndexError:
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


class NodeTerm(Part, frozen=True):
    match_expressions: tuple[NodeRequirement, ...] = ()
    match_fields: tuple[NodeRequirement, ...] = ()  # only ever about the node's name

    def matches(self, node: Node) -> bool:
        has_labels = all(one.admits(node.labels.get(one.key)) for one in self.match_expressions)
        return has_labels and all(one.admits(node.name) for one in self.match_fields)

    def names_only(self, node: Node) -> bool:
        """By its value and not its key, as each local storage driver has a label of its own for the node's name."""
        own = names_of(node)
        required = (*self.match_expressions, *self.match_fields)
        return any(one.operator == "In" and own.issuperset(one.values) for one in required)


class NodeSelector(Part, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()

    def matches(self, node: Node) -> bool:
        return any(term.matches(node) for term in self.node_selector_terms)

    def pins_to(self, node: Node) -> bool:
        return self.matches(node) and all(term.names_only(node) for term in self.node_selector_terms)


def names_of(node: Node) -> set[str]:
    return {node.name, node.labels.get(names.HOSTNAME, node.name)}
