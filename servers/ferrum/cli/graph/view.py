"""Rows, plans and schemas on the terminal, from their JSON."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from ferrum.cli.common.formats import count, when

Json = dict[str, Any]

_MAX_DEPTH = 12
_MAX_PADDING = 80
# What would drive the terminal, break a line or reorder it.
_UNRULY = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def result(reply: Json) -> Iterator[str]:
    if columns := reply["columns"]:
        yield from _table(columns, ([row[name] for name in columns] for row in reply["rows"]))
        yield f"({count(len(reply['rows']), 'row')})"
    if "changes" in reply:
        changes = sorted(item for item in reply["changes"].items() if item[1])
        done = ", ".join(f"{name.replace('_', ' ')}: {number}" for name, number in changes)
        yield f"{done.capitalize() or 'Nothing changed'}."


def overview(shown: Json) -> Iterator[str]:
    schema = shown["schema"]
    plans = [(one["id"], one["status"], _counts(one), one["goal"]) for one in shown["plans"]]
    yield from _table(["Plan", "Status", "Steps", "Goal"], plans) if plans else ["No plans."]
    yield f"\n{count(schema['nodes'], 'node')}, {count(schema['edges'], 'edge')}."
    for heading, kinds in (("Label", schema["labels"]), ("Edge type", schema["edge_types"])):
        if rows := [(one["name"], one["count"], ", ".join(one["properties"])) for one in kinds]:
            yield ""
            yield from _table([heading, "Count", "Properties"], rows)
    if schema["sampled"]:
        yield "\nThe properties are those of a sample."
    if schema["graphs"]:
        yield f"\nGraphs: {_line(', '.join(schema['graphs']))}"


def plan(shown: Json) -> Iterator[str]:
    """Each step hangs from the last of the steps that it waits for."""
    yield _line(shown["goal"])
    yield _line(f"{shown['id']} in {shown['graph']}: {shown['status']}; {_counts(shown)}")
    steps = {step["key"]: step for step in shown["steps"]}
    below = defaultdict(list)
    for step in steps.values():
        below[next((key for key in reversed(step["after"]) if key in steps), None)].append(step)
    # A stack, since a chain may have thousands of steps.
    pending = _branches(below[None], "")
    while pending:
        step, indent, last = pending.pop()
        yield f"{indent}{'└─' if last else '├─'} {_line(_step(step))}"
        del steps[step["key"]]
        if len(indent) < 3 * _MAX_DEPTH:
            indent += "   " if last else "│  "
        pending += _branches(below[step["key"]], indent)
    # Only a plan that was amended between two of its pages can leave any.
    yield from (_line(_step(step)) for step in steps.values())


def _branches(steps: list[Json], indent: str) -> list[tuple[Json, str, bool]]:
    return [(step, indent, step is steps[-1]) for step in reversed(steps)]


def _step(step: Json) -> str:
    status = step["status"]
    remarks = [f"after {', '.join(step['after'])}"] if step["after"] else []
    if status == "claimed":
        status += f" by {step['agent']} until {when(step['lease_expires_at'])}"
    elif status == "blocked":
        status += f" by {step['blocked_by']}"
    elif status in ("done", "failed"):
        status += f", {step['agent']}"
        remarks += filter(None, [step["summary"]])
    line = f"{step['key']} [{status}] {step['title']}"
    return f"{line} ({'; '.join(remarks)})" if remarks else line


def _counts(plan: Json) -> str:
    return ", ".join(f"{number} {status}" for status, number in sorted(plan["counts"].items()))


def _table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """Nothing is cut: a long cell pushes the rest of its own row aside."""
    cells = [list(map(_cell, row)) for row in (headings, *rows)]
    widths = [min(max(map(cell_len, column)), _MAX_PADDING) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()


def _cell(value: Any) -> str:
    return _line(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _line(text: str) -> str:
    return _UNRULY.sub(lambda found: ascii(found[0])[1:-1], text)
