"""Each test's outcome in a test job's reports: JUnit XML, or the events of Ferrum's reporter."""

import json
from collections.abc import Iterable, Iterator

from ferrum.api.runner.v1.runner_pb2 import RunCommandResponse
from ferrum.engines import junit


def outcomes_of(result: RunCommandResponse) -> dict[str, str]:
    """By test. Several results under one name, as from subtests or two files, keep their order."""
    found: dict[str, list[str]] = {}
    for report in result.artifacts:
        read = _events if report.path.endswith(".jsonl") else _cases
        for test, outcome in read(report.content):
            found.setdefault(test.replace(f"{result.working_folder}/", ""), []).append(outcome)
    return {test: ", ".join(outcomes) for test, outcomes in found.items()}


def _events(content: bytes) -> Iterator[tuple[str, str]]:
    for line in content.splitlines():
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            continue
        match event:
            case {"event": "result", "id": str(test), "outcome": str(outcome)}:
                yield test.encode(errors="replace").decode(), outcome


def _cases(content: bytes) -> Iterable[tuple[str, str]]:
    try:
        root = junit.parse(content)
    except junit.ReportError:
        return []
    return [
        ("::".join(filter(None, [case.get("classname"), case.get("name")])), junit.outcome(case))
        for case, _ in junit.cases(root)
    ]
