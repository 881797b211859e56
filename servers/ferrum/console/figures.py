"""Where the parts of a drawing go."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from ferrum.api.evals.v1.evals_pb2 import CurvePoint

_WIDTH, _HEIGHT, _GAP_X, _GAP_Y = 190, 50, 46, 14
_DIFF_LINES, _DIFF_COLUMNS = 1500, 2000
_LINE_KINDS = {b"+": "added", b"-": "removed", b"@": "hunk", b" ": "same", b"\\": "same"}


@dataclass(frozen=True)
class Box:
    step: Any
    x: int
    y: int


@dataclass(frozen=True)
class Plan:
    boxes: list[Box]
    arrows: list[str]
    width: int
    height: int


def plan(steps: Iterable[Any]) -> Plan:
    """Each step stands one column to the right of the last that it comes after."""
    by_key = {step.key: step for step in steps}
    after = {key: [one for one in step.after if one in by_key] for key, step in by_key.items()}
    columns: dict[str, int] = {}
    for key in TopologicalSorter(after).static_order():
        columns[key] = 1 + max((columns[one] for one in after[key]), default=-1)
    filled, boxes = Counter[int](), {}
    for key, step in by_key.items():
        column = columns[key]
        boxes[key] = Box(
            step, 1 + column * (_WIDTH + _GAP_X), 1 + filled[column] * (_HEIGHT + _GAP_Y)
        )
        filled[column] += 1
    arrows = [_arrow(boxes[one], boxes[key]) for key in boxes for one in after[key]]
    width = max((box.x + _WIDTH + 1 for box in boxes.values()), default=0)
    height = max((box.y + _HEIGHT + 1 for box in boxes.values()), default=0)
    return Plan(list(boxes.values()), arrows, width, height)


def _arrow(start: Box, end: Box) -> str:
    x = start.x + _WIDTH
    y = start.y + _HEIGHT // 2
    to_x = end.x - 2
    to_y = end.y + _HEIGHT // 2
    bend = _GAP_X // 2
    return f"M{x} {y}C{x + bend} {y} {to_x - bend} {to_y} {to_x} {to_y}m-6 -4l6 4l-6 4"


@dataclass(frozen=True)
class Curve:
    line: str
    band: str
    ticks: list[tuple[float, int]]


def curve(points: Sequence[CurvePoint]) -> Curve:
    """In a box of 640 by 220, with room for its labels."""
    across = [50 + 570 * n / max(len(points) - 1, 1) for n in range(len(points))]

    def row(values: Iterable[float]) -> list[str]:
        return [f"{x:.0f},{190 - 180 * value:.1f}" for x, value in zip(across, values, strict=True)]

    lows = row(p.interval.low for p in points)
    highs = row(p.interval.high for p in points)
    ticks = [(x, point.last_trial) for x, point in zip(across, points, strict=True)]
    return Curve(" ".join(row(p.reward for p in points)), " ".join(highs + lows[::-1]), ticks)


@dataclass(frozen=True)
class Diff:
    lines: list[tuple[str, str]]
    """Each with its kind."""
    start: int
    total: int
    next: int


def diff(patch: bytes, start: int) -> Diff:
    """One page. Nothing of the change is left out: a long line is continued on the next."""
    lines, in_header = [], False
    for line in patch.removesuffix(b"\n").split(b"\n") if patch else ():
        in_header = line.startswith(b"diff ") or (in_header and not line.startswith(b"@@"))
        kind = "file" if line.startswith(b"diff ") else "header"
        kind = kind if in_header else _LINE_KINDS.get(line[:1], "same")
        if in_header and line.startswith((b"index ", b"--- ", b"+++ ")):
            continue
        if len(line) <= _DIFF_COLUMNS:
            lines.append((kind, line))
        else:
            lines += [
                (kind, line[at : at + _DIFF_COLUMNS]) for at in range(0, len(line), _DIFF_COLUMNS)
            ]
    start = start if start < len(lines) else 0
    end = start + _DIFF_LINES
    shown = [
        (kind, visible(line.removesuffix(b"\r").decode(errors="backslashreplace")))
        for kind, line in lines[start:end]
    ]
    return Diff(shown, start, len(lines), end if end < len(lines) else 0)


def visible(text: str) -> str:
    """A character that turns the text round, or has no width, could hide what it says."""
    text = text.replace("\r\n", "\n")
    return "".join(c if c.isprintable() or c in "\t\n" else ascii(c)[1:-1] for c in text)
