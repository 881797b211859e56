"""mini-swe-agent: a trajectory, or a bare list of its messages."""

import re
from datetime import datetime

from ferrum.services.learning.traces.fields import (
    Json,
    count,
    decoded,
    dollars,
    integer,
    moment,
    objects,
    part,
    string,
    words,
)
from ferrum.services.learning.traces.model import Trace, Usage
from ferrum.services.learning.traces.reader import DocumentReader, LineReader
from ferrum.services.learning.traces.texts import Redactor

_FENCE = re.compile(r"```(?:mswea_bash_command|bash)[ \t]*\r?\n(.*?)\r?\n```", re.DOTALL)
_RETURNED = re.compile(r"<returncode>(-?\d{1,10})</returncode>\s*(?:<output>\n?)?")
_SUBMIT = re.compile(r"\s*echo\s+.?(?:COMPLETE_TASK_AND_SUBMIT|MINI_SWE_AGENT)_FINAL_OUTPUT")
_STOCK_OPENING, _STOCK_CLOSING = "Please solve this issue: ", "\nYou can execute bash commands"
_INTERJECTION = re.compile(
    r"(?:The user added a new task|Interrupted by user"
    r"|Commands? not executed\. The user rejected your commands? with the following message): "
)


class MiniReader(DocumentReader, LineReader):
    format = agent = "mini-swe-agent"
    lists = ("messages",)

    def __init__(self, redactor: Redactor, source: str) -> None:
        super().__init__(redactor, source)
        self._instance = ""
        """The first message from the user, which is the task in a template."""
        self._template = ""
        self._waiting: list[str] = []
        self._confirmed = False

    def identity(self) -> tuple[object, ...]:
        """Every run writes to the same file, and has no id."""
        return (self.opening,) if self.trace.started_at else (self.source, self.opening)

    @staticmethod
    def recognizes(row: Json) -> bool:
        return "content" in row and row.get("role") in ("system", "user") and "type" not in row

    @staticmethod
    def session_of(row: Json) -> str:
        return ""

    def add_item(self, key: str, item: Json) -> bool:
        return self.add(item)

    def add(self, row: Json) -> bool:
        extra = part(row, "extra")
        text = words(row.get("content")) or words(row.get("output"))
        at = moment(extra.get("timestamp") or row.get("timestamp"))
        role = row.get("role")
        if role == "assistant" or "actions" in extra:
            self._reply(row, extra, text, at)
        elif role == "user" and not self._instance:
            self._instance = text
        elif role == "user" and (interjection := _INTERJECTION.match(text)):
            self.prompt(text[interjection.end() :], at)
        elif role in ("user", "tool") or "returncode" in extra:
            return self._observe(row, extra, text, at)
        else:
            return False
        return True

    def _reply(self, row: Json, extra: Json, text: str, at: datetime | None) -> None:
        self.note(at)
        used = part(extra, "response", "usage") or part(row, "usage")
        details = part(used, "prompt_tokens_details") or part(used, "input_tokens_details")
        self.trace.usage += Usage(
            count(used.get("prompt_tokens", used.get("input_tokens"))),
            count(details.get("cached_tokens")),
            count(used.get("completion_tokens", used.get("output_tokens"))),
        )
        actions = objects(extra.get("actions")) or [
            decoded(part(call, "function").get("arguments")) | {"tool_call_id": call.get("id")}
            for call in objects(row.get("tool_calls"))
            if part(call, "function").get("name") == "bash"
        ]
        # The agent runs nothing of a reply with several fences.
        if not actions and len(fenced := _FENCE.findall(text)) == 1:
            actions, text = [{"command": fenced[0]}], _FENCE.sub("", text)
        self.say(text, at)
        self._waiting = []
        for number, action in enumerate(actions):
            self._waiting.append(id := string(action.get("tool_call_id")) or str(number))
            self.call(id, "bash", {"command": action.get("command")}, at)

    def _observe(self, row: Json, extra: Json, text: str, at: datetime | None) -> bool:
        id = string(row.get("tool_call_id") or row.get("call_id"))
        if not id and self._waiting:
            id = self._waiting.pop(0)
        if (call := self.called(id)) is None:
            return False
        shown = decoded(text)
        code = integer(extra.get("returncode", shown.get("returncode")))
        if tags := _RETURNED.search(text):
            code = int(tags[1]) if code is None else code
            text = text[tags.end() :].rstrip().removesuffix("</output>")
        self._confirmed |= code is not None
        output = string(extra.get("raw_output", shown.get("output", text)))
        if _SUBMIT.match(call.command):
            return self.answer(id, output, at=at)
        output = "\n".join(filter(None, [output, string(extra.get("exception_info"))]))
        return self.answer(id, output, exit_code=code, at=at)

    def add_rest(self, root: Json) -> bool:
        trace, info = self.trace, part(root, "info")
        config = part(info, "config")
        trace.model = string(part(config, "model").get("model_name"))
        trace.real_folder = string(part(config, "environment").get("cwd"))
        trace.cost = dollars(part(info, "model_stats").get("instance_cost"))
        self._template = string(part(config, "agent").get("instance_template"))
        self._confirmed |= "mini_version" in info
        self._confirmed |= string(root.get("trajectory_format")).startswith("mini-swe-agent")
        return self._confirmed

    def finish(self) -> Trace | None:
        """Any chat is a list of messages, so only one in which a command ran counts."""
        opening, closing = _STOCK_OPENING, _STOCK_CLOSING
        if len(around := re.split(r"\{\{\s*task\s*\}\}", self._template, maxsplit=1)) == 2:
            opening, closing = around[0], around[1].partition("{")[0][:60].rstrip()
        task = self._instance.removeprefix(opening)
        if closing:
            task = task.rpartition(closing)[0] or task
        self.set_task(task)
        return super().finish() if self._confirmed else None
