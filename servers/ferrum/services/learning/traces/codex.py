"""Codex: its rollout files, and what `codex exec --json` prints."""

import re
from datetime import datetime

from ferrum.services.learning.traces.fields import (
    Json,
    count,
    decoded,
    integer,
    moment,
    objects,
    part,
    string,
    texts,
    words,
)
from ferrum.services.learning.traces.model import Usage
from ferrum.services.learning.traces.reader import LineReader, Recent, digest
from ferrum.services.learning.traces.texts import Redactor

_INJECTED = re.compile(
    r"\s*(?:<(?:environment_context|\w+_instructions|turn_aborted|skill|user_shell_command"
    r"|subagent_notification|user_action)>|</?image\b|# AGENTS\.md instructions)"
)
_REQUEST = "## My request for Codex:"
_EXITED = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})$", re.MULTILINE)
_RUNNING = re.compile(r"^Process running with session ID (\d{1,20})$", re.MULTILINE)
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Exit code|Original token count|Total output lines): .*\n"
    r"|Process (?:exited with code|running with session ID) -?\d+\n|Output:(?:\n|\Z))*"
)
_REJECTED = ("apply_patch verification failed", "exec_command failed", "failed to parse function")


class _Codex(LineReader):
    agent = "codex"

    def __init__(self, redactor: Redactor, source: str) -> None:
        super().__init__(redactor, source)
        self._before = self._total = Usage()

    def _count(self, given: Json) -> bool:
        """The figures are running totals, which can start again when a session is resumed."""
        keys = ("input_tokens", "cached_input_tokens", "output_tokens")
        total = Usage(*(count(given.get(key)) for key in keys))
        if total == Usage():
            return False
        if total.prompt_tokens < self._total.prompt_tokens:
            self._before += self._total
        self._total, self.trace.usage = total, self._before + total
        self.note()
        return True


class RolloutReader(_Codex):
    format = "codex-rollout"

    def __init__(self, redactor: Redactor, source: str) -> None:
        super().__init__(redactor, source)
        self._processes: Recent[str] = Recent()
        """The call that started each command which outlasted it."""

    @staticmethod
    def recognizes(row: Json) -> bool:
        return "payload" in row and row.get("type") in ("session_meta", "response_item")

    @staticmethod
    def session_of(row: Json) -> str:
        """A later `session_meta` is that of the session which this one was forked from."""
        return ""

    def add(self, row: Json) -> bool:
        trace, payload, at = self.trace, part(row, "payload"), moment(row.get("timestamp"))
        match row.get("type"):
            case "session_meta" if not trace.session_id:
                trace.session_id = string(payload.get("id"))
                trace.real_folder = string(payload.get("cwd"))
                trace.subagent = "subagent" in part(payload, "source")
                self.note(at)
            case "turn_context":
                trace.model = string(payload.get("model")) or trace.model
            case "response_item":
                return self._item(payload, at)
            case "event_msg":
                return self._event(payload, at)
            case _:
                return False
        return True

    def _item(self, item: Json, at: datetime | None) -> bool:
        id, name = string(item.get("call_id")), string(item.get("name"))
        match item.get("type"), item.get("role"):
            case "message", "user":
                typed = (text for text in texts(item.get("content")) if not _INJECTED.match(text))
                text = "\n".join(typed).rpartition(_REQUEST)[2]
                self.prompt(text, at)
                return bool(text)
            case "message", "assistant":
                self.say(words(item.get("content")), at)
            case "function_call", _:
                self.call(id, name, item.get("arguments"), at)
            case "custom_tool_call", _:
                self.call(id, name, item.get("input"), at)
            case "local_shell_call", _:
                self.call(id, "shell", item.get("action"), at)
            case "web_search_call", _:
                self.call(id, "web_search", item.get("action"), at).unanswered = False
            case (("function_call_output" | "custom_tool_call_output"), _):
                return self._output(id, words(item.get("output")), at)
            case _:
                return False
        return True

    def _output(self, id: str, output: str, at: datetime | None) -> bool:
        if (call := self.called(id)) is None:
            return False
        header = ""
        if "metadata" in (older := decoded(output)) and "output" in older:
            output, code = words(older["output"]), integer(part(older, "metadata").get("exit_code"))
        else:
            header = found[0] if (found := _HEADER.match(output)) else ""
            output = output.removeprefix(header)
            code = int(exited[1]) if (exited := _EXITED.search(header)) else None
        if (running := _RUNNING.search(header)) and call.command:
            self._processes[running[1]] = id
        if code is not None and call.name == "write_stdin":
            # The status is that of the command which was polled, and not of the poll.
            started_by = self._processes.get(str(call.arguments.get("session_id")))
            if started_by and self.answer(started_by, output, exit_code=code, at=at):
                code = None
        elif code is None:
            code = call.exit_code
        failed = call.failed or output.startswith(_REJECTED)
        return self.answer(id, output, failed=failed, exit_code=code, at=at)

    def _event(self, event: Json, at: datetime | None) -> bool:
        """Each action is among the events too, with its exit status."""
        match event:
            case {"type": "token_count"}:
                return self._count(part(event, "info", "total_token_usage"))
            case {"type": "item_completed", "item": {"type": "CommandExecution", "id": str(id)}}:
                ended = event["item"]
            case {"type": "exec_command_end", "call_id": str(id)}:
                ended = event
            case {"type": "item_completed", "item": {"id": str(id), "status": "failed"}}:
                call = self.called(id)
                return bool(call and self.answer(id, call.result, failed=True, at=at))
            case _:
                return False
        output, code = string(ended.get("aggregated_output")), integer(ended.get("exit_code"))
        return self.answer(id, output, exit_code=code, at=at)


class ExecReader(_Codex):
    format = "codex-exec"

    _first_item = ""

    def identity(self) -> tuple[object, ...]:
        """Each `exec resume` prints only its own turn, under the same thread id."""
        return (self.trace.session_id, self._first_item)

    @staticmethod
    def recognizes(row: Json) -> bool:
        return row.get("type") == "thread.started"

    @staticmethod
    def session_of(row: Json) -> str:
        return string(row.get("thread_id")) if ExecReader.recognizes(row) else ""

    def add(self, row: Json) -> bool:
        match row.get("type"):
            case "thread.started":
                self.trace.session_id = self.session_of(row)
                return True
            case "turn.completed":
                return self._count(part(row, "usage"))
            case "item.started":
                return self._begin(part(row, "item"))
            case "item.completed":
                return self._complete(part(row, "item"))
        return False

    def _begin(self, item: Json) -> bool:
        id, changes = string(item.get("id")), objects(item.get("changes"))
        match item.get("type"):
            case "command_execution":
                call = self.call(id, "shell", {"command": item.get("command")})
            case "file_change":
                call = self.call(id, "apply_patch", {"changes": changes})
                self.set_edited(call, [string(change.get("path")) for change in changes])
            case "mcp_tool_call":
                name = f"mcp__{string(item.get('server'))}__{string(item.get('tool'))}"
                call = self.call(id, name, item.get("arguments"))
            case "web_search":
                call = self.call(id, "web_search", {"query": item.get("query")})
            case _:
                return False
        self._first_item = self._first_item or digest(call.name, call.arguments)
        return True

    def _complete(self, item: Json) -> bool:
        id = string(item.get("id"))
        if item.get("type") == "agent_message":
            self.say(text := string(item.get("text")))
            self._first_item = self._first_item or digest(text)
            return True
        call = self.called(id)
        if not (call and call.unanswered) and not self._begin(item):
            return False
        output = (
            string(item.get("aggregated_output"))
            or words(part(item, "result").get("content"))
            or string(part(item, "error").get("message"))
        )
        failed = item.get("status") in ("failed", "declined")
        return self.answer(id, output, failed=failed, exit_code=integer(item.get("exit_code")))
