"""Reading the traces of coding agents, with a module for each format, and writing ATIF."""

from ferrum.services.learning.traces.atif import to_atif
from ferrum.services.learning.traces.model import Call, Outcome, Prompt, Trace, Usage
from ferrum.services.learning.traces.reading import NoTraceError, parse_traces, read_traces
from ferrum.services.learning.traces.texts import Redactor

__all__ = [
    "Call",
    "NoTraceError",
    "Outcome",
    "Prompt",
    "Redactor",
    "Trace",
    "Usage",
    "parse_traces",
    "read_traces",
    "to_atif",
]
