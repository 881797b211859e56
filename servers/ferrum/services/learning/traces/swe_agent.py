"""SWE-agent's `.traj` files, which have neither exit statuses nor times."""

import re

from ferrum.services.learning.traces.fields import (
    Json,
    amount,
    count,
    decoded,
    dollars,
    part,
    string,
    words,
)
from ferrum.services.learning.traces.model import Usage
from ferrum.services.learning.traces.reader import DocumentReader

_ISSUE = re.compile(
    r"(?:\nISSUE:|<pr_description>)\s(.*?)(?:\sINSTRUCTIONS:\s|</pr_description>|\Z)", re.DOTALL
)
_EDIT = re.compile(
    r"(?:edit|insert|create)\s|str_replace_editor (?:create|str_replace|insert) (\S+)"
)
_REJECTED_EDIT = re.compile(
    r"\s*(?:Your proposed edit has introduced new syntax error|No replacement was performed)"
)


class SweAgentReader(DocumentReader):
    format = agent = "swe-agent"
    lists = ("trajectory", "history")

    _acted = False

    def add_item(self, key: str, item: Json) -> bool:
        if key == "history":
            # The rest of it repeats the trajectory.
            if item.get("role") == "user" and not item.get("is_demo") and not self.trace.task:
                text = words(item.get("content"))
                self.set_task(issue[1] if (issue := _ISSUE.search(text)) else text)
            return True
        if not (action := string(item.get("action")).strip()):
            return False
        self._acted |= "observation" in item
        state, output = decoded(item.get("state")), string(item.get("observation"))
        self.trace.real_folder = self.trace.real_folder or string(state.get("working_dir"))
        self.say(string(item.get("thought")))
        call = self.call(None, "bash", {"command": action})
        if edit := _EDIT.match(action):
            created = action.removeprefix("create ") if action.startswith("create ") else ""
            self.set_edited(call, [edit[1] or created or string(state.get("open_file"))])
        call.seconds = amount(item.get("execution_time"))
        return self.answer(None, output, failed=bool(_REJECTED_EDIT.match(output)))

    def add_rest(self, root: Json) -> bool:
        trace, used = self.trace, part(root, "info", "model_stats")
        trace.usage = Usage(count(used.get("tokens_sent")), 0, count(used.get("tokens_received")))
        trace.cost = dollars(used.get("instance_cost"))
        trace.model = string(part(decoded(root.get("replay_config")), "agent", "model").get("name"))
        if "exit_status" in part(root, "info"):
            self.note()
        return self._acted
