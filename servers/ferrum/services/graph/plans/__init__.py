"""Plans that many agents work at once, kept as managed nodes of a graph."""

from ferrum.services.graph.plans.guard import guarded
from ferrum.services.graph.plans.plans import Plans
from ferrum.services.graph.plans.records import (
    Claim,
    Finished,
    NewStep,
    NoClaim,
    Plan,
    PlanStatus,
    Ready,
    Reason,
    Recalled,
    Step,
    StepStatus,
)

__all__ = [
    "Claim",
    "Finished",
    "NewStep",
    "NoClaim",
    "Plan",
    "PlanStatus",
    "Plans",
    "Ready",
    "Reason",
    "Recalled",
    "Step",
    "StepStatus",
    "guarded",
]
