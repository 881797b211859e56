"""Reading the traces of coding agents in a Python program, with no server and no database."""

from ferrum.core.guardrails import redact
from ferrum.services.learning.traces import (
    Call,
    Outcome,
    Prompt,
    Trace,
    Usage,
    read_traces,
    to_atif,
)

__all__ = ["Call", "Outcome", "Prompt", "Trace", "Usage", "read_traces", "redact", "to_atif"]
