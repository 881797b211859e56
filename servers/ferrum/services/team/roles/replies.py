"""What each role must answer."""

import json
import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.services.team.record import SetbackError, short

MAX_STEPS, MAX_SECTION = 20, 100_000

Reply = dict[str, Any]


class MalformedError(Exception):
    """It says what is wrong in words that the role can act on."""


def _object(**properties: object) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": [*properties]}


_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_TEXTS = {"type": "array", "items": _TEXT}
_CLOSED = {"additionalProperties": False}
_STEP = _object(key=_TEXT, title=_TEXT, details=_TEXT, after=_TEXTS)

PLAN = _object(steps={"type": "array", "items": _STEP})
CHANGE = _object(done=_FLAG, summary=_TEXT, patch=_TEXT)
SECTION = _object(text=_TEXT)
REVIEW = _object(summary=_TEXT, approved=_FLAG, problems=_TEXTS)
CONFIRMATION = _object(summary=_TEXT, confirmed=_FLAG)


def closed(schema: Any) -> Any:
    """Hosted models take only schemas that forbid further keys."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return inner | _CLOSED if schema.get("type") == "object" else inner


def parse(text: str, schema: dict[str, Any]) -> Reply:
    """Words or a fence round the JSON do no harm. Prose needs no JSON, and may quote some."""
    whole = _whole_object(text)
    if isinstance(whole.get("error"), str) and whole.keys() <= {"error", "reason"}:
        kind = pb.FAILURE_BUDGET if whole.get("reason") == "budget" else pb.FAILURE_ENVIRONMENT
        raise SetbackError(kind, whole["error"])
    try:
        if schema == SECTION:
            reply: Reply = whole if "text" in whole else {"text": text}
        else:
            reply = json.JSONDecoder().raw_decode(text, max(text.find("{"), 0))[0]
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"it isn't JSON: {error}") from None
    if fault := best_match(Draft202012Validator(schema).iter_errors(reply)):
        raise MalformedError(f"at {fault.json_path}, {short(fault.message, 300)}")
    if schema == SECTION and not reply["text"].strip():
        raise MalformedError("its text is empty")
    if schema == SECTION and len(reply["text"]) > MAX_SECTION:
        raise MalformedError(f"its text is longer than the limit of {MAX_SECTION:,} characters")
    if schema == REVIEW and not (reply["approved"] or reply["problems"] or reply["summary"]):
        raise MalformedError("it refuses the work, and names no problem")
    if schema == PLAN:
        steps_of(reply["steps"])
    return dict(reply)


def steps_of(given: Sequence[Reply]) -> list[pb.Step]:
    if not 1 <= len(given) <= MAX_STEPS:
        raise MalformedError(f"a plan has 1 to {MAX_STEPS} steps, and this has {len(given)}")
    steps: dict[str, pb.Step] = {}
    for one in given:
        if not (key := _key(one["key"])) or key in steps or not one["title"].strip():
            raise MalformedError(
                f"the step {one['key'][:60]!r} needs a title, and a key of its own"
            )
        steps[key] = pb.Step(
            key=key,
            title=short(" ".join(one["title"].split()), 500),
            details=short(one["details"], 20_000),
            after=dict.fromkeys(map(_key, one["after"])),
            status=pb.STEP_STATUS_WAITING,
        )
    for step in steps.values():
        if unknown := set(step.after) - steps.keys():
            raise MalformedError(f"{step.key} comes after {min(unknown)!r}, which is no step's key")
    try:
        TopologicalSorter({key: step.after for key, step in steps.items()}).prepare()
    except CycleError as error:
        raise MalformedError(f"steps wait for each other: {', '.join(error.args[1])}") from None
    return list(steps.values())


def _whole_object(text: str) -> Reply:
    try:
        value = json.loads(re.sub(r"\A\s*```(?:json)?|```\s*\Z", "", text))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _key(given: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", given.lower()))[:60]
