"""A property graph with queries and plans, embedded in a Python program."""

from ferrum.services.graph.elements import Edge, Node, Path
from ferrum.services.graph.graph import Graph, Snapshot, Transaction
from ferrum.services.graph.plans import (
    Claim,
    Finished,
    NewStep,
    NoClaim,
    Plan,
    Plans,
    PlanStatus,
    Ready,
    Reason,
    Recalled,
    Step,
    StepStatus,
)
from ferrum.services.graph.query import QueryError, Result, plain
from ferrum.services.graph.schema import EdgeType, Label, Schema

__all__ = [
    "Claim",
    "Edge",
    "EdgeType",
    "Finished",
    "Graph",
    "Label",
    "NewStep",
    "NoClaim",
    "Node",
    "Path",
    "Plan",
    "PlanStatus",
    "Plans",
    "QueryError",
    "Ready",
    "Reason",
    "Recalled",
    "Result",
    "Schema",
    "Snapshot",
    "Step",
    "StepStatus",
    "Transaction",
    "plain",
]
