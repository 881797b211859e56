"""Claude Code: its session files, and what `claude -p` prints as stream-json or json."""

import re
from datetime import datetime

from ferrum.services.learning.traces.commands import stated_exit_code
from ferrum.services.learning.traces.fields import (
    Json,
    amount,
    count,
    dollars,
    moment,
    objects,
    part,
    string,
    texts,
    words,
)
from ferrum.services.learning.traces.model import Usage
from ferrum.services.learning.traces.reader import LineReader, Recent
from ferrum.services.learning.traces.texts import Redactor

_NOT_TYPED = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isSynthetic")
_INJECTED = re.compile(
    r"\s*(?:<(?:local-command-\w+|bash-(?:input|stdout|stderr)|task-notification|ide_\w+"
    r"|user-prompt-submit-hook)>|\[Request interrupted by user|Caveat: The messages below)"
)
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_SLASH_COMMAND = re.compile(r"<command-(name|args)>(.*?)(?:</command-\1>|\Z)", re.DOTALL)
_REFUSAL = re.compile(r"The user doesn't want to proceed.{0,400}?the user said:\s*(.+)", re.DOTALL)


class _Conversation(LineReader):
    agent = "claude-code"

    def __init__(self, redactor: Redactor, source: str) -> None:
        super().__init__(redactor, source)
        self._rows: Recent[None] = Recent()
        self._replies: Recent[Usage] = Recent()

    def _message(self, row: Json, *, from_user: bool = True) -> bool:
        if row.get("type") not in ("user", "assistant"):
            return False
        # Resuming and compacting write earlier rows again.
        if uuid := string(row.get("uuid"))[:100]:
            if uuid in self._rows:
                return False
            self._rows[uuid] = None
        message, at = part(row, "message"), moment(row.get("timestamp"))
        if row["type"] == "assistant":
            return self._reply(message, at)
        results = [b for b in objects(message.get("content")) if b.get("type") == "tool_result"]
        details = part(row, "toolUseResult") or part(row, "tool_use_result")
        paired = [self._result(block, details, at) for block in results]
        typed = from_user and not any(row.get(mark) for mark in _NOT_TYPED)
        return (typed and self._typed(message.get("content"), at)) or any(paired)

    def _reply(self, message: Json, at: datetime | None) -> bool:
        # Claude Code words its own errors as replies.
        if message.get("model") == "<synthetic>":
            return False
        self.note(at)
        self.trace.model = string(message.get("model")) or self.trace.model
        self._count(string(message.get("id"))[:100], part(message, "usage"))
        self.say(words(message.get("content")), at)
        for block in objects(message.get("content")):
            if block.get("type") in ("tool_use", "server_tool_use", "mcp_tool_use"):
                self.call(
                    string(block.get("id")), string(block.get("name")), block.get("input"), at
                )
        return True

    def _count(self, reply: str, given: Json) -> None:
        """Each block of a reply is a row with the whole reply's usage so far."""
        cached = count(given.get("cache_read_input_tokens"))
        fresh = count(given.get("input_tokens")) + count(given.get("cache_creation_input_tokens"))
        now = Usage(fresh + cached, cached, count(given.get("output_tokens")))
        before = self._replies.get(reply, Usage()) if reply else Usage()
        more = Usage(
            max(0, now.prompt_tokens - before.prompt_tokens),
            max(0, now.cached_tokens - before.cached_tokens),
            max(0, now.output_tokens - before.output_tokens),
        )
        self._replies[reply] = before + more
        self.trace.usage += more

    def _result(self, block: Json, details: Json, at: datetime | None) -> bool:
        id, output = string(block.get("tool_use_id")), words(block.get("content"))
        failed, call, exit_code = block.get("is_error") is True, self.called(id), None
        if call and call.command:
            unsettled = call.arguments.get("run_in_background") or any(
                map(details.get, ("interrupted", "backgroundTaskId", "returnCodeInterpretation"))
            )
            if failed or call.name not in ("Bash", "PowerShell"):
                exit_code = stated_exit_code(output)
            elif not unsettled:
                exit_code = 0
        paired = self.answer(id, output, failed=failed, exit_code=exit_code, at=at)
        if failed and (refusal := _REFUSAL.match(output)):
            self.prompt(_REMINDER.sub("", refusal[1]), at)
        return paired

    def _typed(self, content: object, at: datetime | None) -> bool:
        blocks = (_REMINDER.sub("", text) for text in texts(content))
        text = "\n".join(block for block in blocks if not _INJECTED.match(block)).strip()
        if text.startswith("<command-"):
            # With no arguments it is /clear or the like, which asks the model for nothing.
            parts = dict(_SLASH_COMMAND.findall(text))
            text = f"{parts.get('name', '')} {parts['args']}" if parts.get("args") else ""
        self.prompt(text, at)
        return bool(text)


class SessionReader(_Conversation):
    format = "claude-code-session"

    _forked = False

    @staticmethod
    def recognizes(row: Json) -> bool:
        return ("sessionId" in row and "type" in row) or row.get("type") == "file-history-snapshot"

    @staticmethod
    def session_of(row: Json) -> str:
        """A subagent's rows have its parent's id, in the parent's file or in their own."""
        session = string(row.get("sessionId"))
        if session and row.get("isSidechain") is True:
            return f"{session}/{string(row.get('agentId')) or 'sidechain'}"
        return session

    def add(self, row: Json) -> bool:
        trace = self.trace
        trace.session_id = trace.session_id or self.session_of(row)
        trace.subagent |= row.get("isSidechain") is True
        trace.real_folder = trace.real_folder or string(row.get("cwd"))
        match row:
            case {"type": "assistant"} if self._is_copied(row):
                self._forked = True
                self.disown()
                return False
            case {"type": "cost-state"}:
                self.note()
                # A fork's cost has that of what it copied.
                trace.cost = None if self._forked else dollars(row.get("totalCostUSD"))
                return True
            # What is typed while the agent works.
            case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": text}}:
                return self._typed(text, moment(row.get("timestamp")))
        return self._message(row)

    def _is_copied(self, reply: Json) -> bool:
        """A fork begins with a copy of its parent's rows, in which the replies are marked."""
        session = reply.get("sessionId")
        marked = "forkedFrom" in reply or reply.get("requestSessionId", session) != session
        return marked and not self._replies and not self.trace.subagent


class StreamReader(_Conversation):
    format = "claude-code-stream"

    _first_row = ""

    def identity(self) -> tuple[object, ...]:
        """Each `--resume` prints only its own turns, under the same session id."""
        return (self.trace.session_id, self._first_row)

    @staticmethod
    def recognizes(row: Json) -> bool:
        return "session_id" in row and row.get("type") in ("system", "assistant", "user", "result")

    @staticmethod
    def session_of(row: Json) -> str:
        return string(row.get("session_id"))

    def add(self, row: Json) -> bool:
        trace = self.trace
        trace.session_id = trace.session_id or self.session_of(row)
        self._first_row = self._first_row or string(row.get("uuid"))
        match row:
            case {"type": "system", "subtype": "init"}:
                trace.real_folder, trace.model = string(row.get("cwd")), string(row.get("model"))
                return True
            case {"type": "result"}:
                self._conclude(row)
                return True
        return self._message(row, from_user=not row.get("parent_tool_use_id"))

    def _conclude(self, row: Json) -> None:
        """Replies have the usage from their start, and `usage` can lack the last of them."""
        trace = self.trace
        self.note()
        self.say(string(row.get("result")) or words(row.get("errors")))
        trace.cost = dollars(row.get("total_cost_usd"))
        trace.seconds += amount(row.get("duration_ms")) / 1000
        models = part(row, "modelUsage")
        if models or part(row, "usage"):
            trace.usage = Usage()
        if not models:
            self._count("", part(row, "usage"))
        for model in models:
            used = part(models, model)
            cached = count(used.get("cacheReadInputTokens"))
            fresh = count(used.get("inputTokens")) + count(used.get("cacheCreationInputTokens"))
            trace.usage += Usage(fresh + cached, cached, count(used.get("outputTokens")))
            trace.model = trace.model or model
