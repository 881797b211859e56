"""What `codex exec --json` and its session files say."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ferrum.services.agent.executors.outside.agent import (
    Answered,
    Doing,
    Event,
    Said,
    Step,
    Trouble,
    Usage,
)
from ferrum.services.agent.executors.outside.program import failure
from ferrum.services.agent.executors.outside.reading import (
    count,
    objects,
    parse_object,
    part,
    read_from,
)

_COUNTS = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")


class CodexListener:
    """Its output has the usage only at the end, and its session files have each call's."""

    def __init__(self, folder: Path, provider: str, model: str) -> None:
        self._folder, self._provider = folder, provider
        self._models: defaultdict[Path, str] = defaultdict(lambda: model or "unknown")
        self._offsets: Counter[Path] = Counter()
        self._charged: defaultdict[Path, Counter[str]] = defaultdict(Counter)
        self._at_the_end: dict[str, Any] = {}
        self._error = ""

    def hear(self, line: str) -> Iterator[Event]:
        yield Said(line)
        row = parse_object(line)
        item = part(row, "item")
        match row.get("type"), item.get("type"):
            case (("error" | "turn.failed"), _):
                self._error = str((part(row, "error") or row).get("message"))
                yield Trouble(self._error)
            case "turn.completed", _:
                self._at_the_end = part(row, "usage")
            case "item.started", "command_execution":
                yield from (Answered(), Doing(str(item.get("command"))))
            case "item.completed", "command_execution":
                output = str(item.get("aggregated_output"))
                given = {"command": str(item.get("command"))}
                yield Step("command_execution", given, output, bool(item.get("exit_code")))
            case "item.completed", "file_change":
                paths = [str(change.get("path")) for change in objects(item.get("changes"))]
                # It doesn't show the patch, so no two edits count as the same.
                edit = Step("file_change", {"paths": paths}, str(item.get("id")), failed=False)
                yield from (Answered(), Doing(f"edit {' '.join(paths)}"), edit)
            case "item.completed", ("agent_message" | "reasoning"):
                yield Answered()

    def look(self, *, ended: bool) -> Iterator[Event]:
        for file in sorted(self._folder.glob("sessions/*/*/*/*.jsonl")):
            lines, newline, _ = read_from(file, self._offsets[file]).rpartition(b"\n")
            self._offsets[file] += len(lines + newline)
            for row in map(parse_object, lines.split(b"\n")):
                payload = part(row, "payload")
                if row.get("type") == "turn_context" and payload.get("model"):
                    self._models[file] = str(payload["model"])
                total = part(payload, "thread_token_usage")
                total = total or part(payload, "info", "total_token_usage")
                yield from self._charge(file, total)
        if ended and not any(self._charged.values()):
            yield from self._charge(self._folder, self._at_the_end)

    def conclude(self, exit_code: int, last_output: str) -> str:
        answered = any(self._charged.values())
        return failure("codex", self._error or last_output, answered=answered) if exit_code else ""

    def _charge(self, file: Path, total: dict[str, Any]) -> Iterator[Usage]:
        if new := Counter({name: count(total.get(name)) for name in _COUNTS}) - self._charged[file]:
            self._charged[file] += new
            whole, read, written, output = (new[name] for name in _COUNTS)
            yield Usage(
                provider=self._provider,
                model=self._models[file],
                input_tokens=max(whole - read - written, 0),
                cache_read_tokens=read,
                cache_write_tokens=written,
                output_tokens=output,
            )
