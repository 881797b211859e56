"""What keeps users' writes from breaking a plan."""

from collections.abc import Sequence

from ferrum.client import LimitExceededError, PermissionDeniedError
from ferrum.services.graph.elements import Edge, Node, Properties
from ferrum.services.graph.plans.mirror import EDGE_TYPES, OWNED
from ferrum.services.graph.storage.values import MAX_BYTES, MAX_PROPERTIES, pack_properties
from ferrum.services.graph.views import Editor


def guarded(editor: Editor) -> Editor:
    """An editor that can annotate plans, and raises PermissionDeniedError at any other change."""
    return _Guard(editor)


class _Guard:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self.node, self.edge = editor.node, editor.edge
        self.candidates, self.hops = editor.candidates, editor.hops
        self.update_edge = editor.update_edge  # plans own no property of an edge

    def create_node(self, labels: Sequence[str], properties: Properties) -> Node:
        return self._editor.create_node(labels, properties)

    def create_edge(self, source: Node, type: str, target: Node, properties: Properties) -> Edge:
        if type in EDGE_TYPES and (source.managed or target.managed):
            raise _refusal(f"give a plan's node a {type} edge", "use another type, or plan_amend")
        return self._editor.create_edge(source, type, target, properties)

    def update_node(self, node: Node, labels: Sequence[str], properties: Properties) -> None:
        if node.managed:
            (label,) = node.labels
            if set(labels) != {label}:
                raise _refusal(f"change the labels of a plan's {label}", "set a property instead")
            for key in OWNED[label]:
                # By their spelling, since 1, 1.0 and True are equal.
                if repr(properties.get(key)) != repr(node.properties.get(key)):
                    raise _refusal(
                        f"change `{key}` of a plan's {label}",
                        "use step_claim, step_finish or plan_amend, or a property of your own",
                    )
            # A node with no room left for its next status could never be claimed or finished.
            size = len(pack_properties(properties).encode())
            if size > MAX_BYTES // 2 or len(properties) > MAX_PROPERTIES // 2:
                raise LimitExceededError(
                    f"a plan's {label} may have {MAX_PROPERTIES // 2} properties, of "
                    f"{MAX_BYTES // 2048} KiB in all; put more on a node that an edge joins to it"
                )
        self._editor.update_node(node, labels, properties)

    def delete_node(self, node: Node) -> None:
        if node.managed:
            raise _refusal(f"delete a plan's {node.labels[0]}", "use plan_amend or plan_delete")
        self._editor.delete_node(node)

    def delete_edge(self, edge: Edge) -> None:
        if edge.managed:
            raise _refusal(f"delete a plan's {edge.type} edge", "use plan_amend or plan_delete")
        self._editor.delete_edge(edge)


def _refusal(change: str, remedy: str) -> PermissionDeniedError:
    return PermissionDeniedError(f"a query can't {change}; {remedy}")
