"""What an agent that uses tools is told."""

from collections.abc import Iterator

from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.services.agent.executors.protocol import Assignment, Attempt

_MAX_LISTED = 5
_DETAIL_LINES = 20


def instructions(assignment: Assignment, attempt: Attempt) -> str:
    """The task's own text comes first, for a command that reads no further."""
    return "\n\n".join(_paragraphs(assignment, attempt)) + "\n"


def _paragraphs(assignment: Assignment, attempt: Attempt) -> Iterator[str]:
    yield assignment.task.text
    if assignment.task.files:
        yield f"Look first at: {', '.join(assignment.task.files)}"
    if tests := assignment.referee.tests:
        yield f"These tests must pass, unchanged: {', '.join(tests[:50])}"
    else:
        yield "First add a test that fails without the work and shows that it is done."
    yield (
        "Work in the current folder, and leave your changes uncommitted. They will be checked "
        "independently: no test that passes now may break, and deleting, skipping or weakening "
        "tests, or special-casing their inputs, gets the work refused."
    )
    if assignment.advice:
        yield assignment.advice
    if attempt.findings:
        yield "The last attempt's changes are still here. It was not accepted:"
        yield "\n".join(f"- {finding}" for finding in attempt.findings[: 2 * _MAX_LISTED])
    if attempt.failures:
        yield "Failing now:"
        yield from map(_failure, attempt.failures[:_MAX_LISTED])


def _failure(test: TestResult) -> str:
    lines = [line[:300] for line in test.detail.splitlines()[-_DETAIL_LINES:]]
    return "\n    ".join([f"{test.id}: {test.message[:300]}", *lines])
