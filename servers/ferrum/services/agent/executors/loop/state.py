"""What is known of the work for certain, however little of the conversation is left."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ferrum.services.agent.executors.loop.turns import pruned

_MAX_PATHS = 40
_MAX_FAILURES = 5


@dataclass
class State:
    notes: str = ""
    """The model's own."""
    files_read: list[str] = field(default_factory=list)
    files_changed: list[str] = field(default_factory=list)
    tests: str = ""
    """How the last run of tests ended."""
    failures: list[str] = field(default_factory=list)
    changed_since_tests: bool = False

    def note(self, tool: str, arguments: Mapping[str, Any], result: Mapping[str, Any]) -> None:
        """Learn from a call that succeeded."""
        match tool:
            case "read_file":
                _move_to_end(self.files_read, arguments["path"])
            case "edit_file" | "write_file":
                self._changed(result["path"])
            case "apply_patch":
                self._changed(*(file["path"] for file in result["files"]))
            case "run_command":
                self._changed(*(one["path"] for one in result["changes"] if one["applied"]))
            case "run_tests":
                which = ", ".join(arguments.get("paths") or ["all tests"])
                counts = f"{result['passed']} passed, {result['failed']} failed"
                self.tests = f"{which[:300]}: {result['status']} ({counts})"
                self.failures = [f"{t['id']}: {t['message']}"[:300] for t in result["results"]]
                self.changed_since_tests = False

    def text(self, room: int) -> str:
        """The notes and the rest have half of `room` each."""
        notes = f"Your notes:\n{self.notes}" if self.notes else ""
        parts = [notes, "\n".join(self._facts())]
        return "\n\n".join(pruned(part, room // 2 - 1) for part in parts if part)

    def _facts(self) -> Iterator[str]:
        if self.files_changed:
            yield f"Files changed: {_latest(self.files_changed)}"
        if self.tests:
            stale = ". Files have changed since." if self.changed_since_tests else ""
            yield f"Last test run, of {self.tests}{stale}"
            yield from (f"- {failure}" for failure in self.failures[:_MAX_FAILURES])
        if self.files_read:
            yield f"Files read: {_latest(self.files_read)}"

    def _changed(self, *paths: str) -> None:
        for path in paths:
            _move_to_end(self.files_changed, path)
            self.changed_since_tests = True


def _move_to_end(paths: list[str], path: str) -> None:
    paths[:] = [*(other for other in paths if other != path), path]


def _latest(paths: list[str]) -> str:
    earlier = len(paths) - _MAX_PATHS
    return ", ".join(paths[-_MAX_PATHS:]) + (f", and {earlier} more" if earlier > 0 else "")
