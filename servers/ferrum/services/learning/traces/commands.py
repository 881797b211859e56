"""What a tool call did, in any agent's terms: its command, its edits, and what it says of tests."""

import re
import shlex
from collections.abc import Sequence

from ferrum.services.learning.traces.fields import Json, decoded, integer, string
from ferrum.services.learning.traces.model import Call, Outcome

_SHELLS = re.compile(r"(?:.*[/\\])?(?:(?:ba|z|da)?sh|pwsh|powershell)(?:\.exe)?", re.IGNORECASE)
_SHELL_TOOL = re.compile(r"bash|shell|exec|command|terminal|cmd|(^|_)run($|_)", re.IGNORECASE)
_EDIT_TOOL = re.compile(r"edit|(?<!todo)write|replace|create_file", re.IGNORECASE)
_PATCHED = re.compile(r"^(?:\*\*\* (?:Add|Update|Delete) File: |\+\+\+ b/)(.+?)\r?$", re.MULTILINE)
_STATUS = re.compile(
    r"\s*(?:exit(?: code| status)?|(?:process|command) exited with code):? (-?\d{1,10})(?!\S)",
    re.IGNORECASE,
)
_WRAPPERS = (
    r"\w+=\S*|env|time|sudo|command|exec|nice(?: -n ?\d+)?|timeout(?: -\S+)* [\d.]+[smh]?"
    r"|(?:uv|poetry|pipenv|pdm|hatch|rye|pixi) run(?: --(?:with|extra|group|python) \S+| -\S+)*"
    r"|(?:npx|bunx|uvx)(?: -\S+)*|(?:bundle|pnpm|yarn|npm) exec|xvfb-run"
)
_RUNNERS = (
    r"(?:(?:python[\d.]*|py|coverage run)(?: -\w+)* -m )(?:pytest|unittest|tox|nox)"
    r"|(?:python[\d.]* )?(?:\S*/)?(?:manage\.py test|runtests\.py)"
    r"|py\.?test|tox|nox|ctest|rspec|phpunit|(?:(?:pnpm|yarn) )?(?:jest|vitest|mocha)"
    r"|(?:npm|pnpm|yarn|bun)(?: run)? test(?::\S+)?|node(?: -\S+)* --test|cargo nextest run"
    r"|(?:go|cargo|deno|dotnet|swift|mix|bazel|rake|rails|hatch|playwright|just|sbt|flutter) test"
    r"|(?:make|mvnw?|gradlew?)(?: -\S+| clean)* (?:tests?|check|verify)"
    r"|(?<=/)(?:run[_-]?)?tests?(?:\.sh)?(?<!bin/test)"
)
_TEST = re.compile(rf"(?>(?:{_WRAPPERS}) )*+(?:\S*[/\\])?(?:{_RUNNERS})(?:\.exe)?(?= |$)")
_RUNS_NONE = re.compile(r" (?:--(?:help|version|collect-only|co|no-run|listTests|list)|-h)(?= |$)")
_REDIRECTION = re.compile(r"\d?[<>]&[\d-]|&>")
_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?(.*)\n(?s:.*?)(?:^\s*\1$|\Z)", re.MULTILINE)
_EDITS = re.compile(
    r"\b(?:sed|perl)(?: -\w+)* -\w*i\b|\bcat +(?:<<-? ?['\"]?\w+['\"]? *>(?!&)|>>? ?[^\s<]+ *<<)"
)
"""In place, or from a here-document."""


def command_of(tool: str, arguments: Json) -> str:
    """The command line, without the `bash -lc` that an agent puts round it."""
    if not _SHELL_TOOL.search(tool):
        return ""
    given = arguments.get("command") or arguments.get("cmd") or arguments.get("argv")
    if isinstance(given, list):
        argv = [word for word in given if isinstance(word, str)]
        return _script(argv) or shlex.join(argv)
    line = string(given)
    if _SHELLS.fullmatch(line.partition(" ")[0]):
        try:
            return _script(shlex.split(line)) or line
        except ValueError:
            pass
    return line


def _script(argv: Sequence[str]) -> str:
    wrapped = len(argv) == 3 and _SHELLS.fullmatch(argv[0])
    return argv[2] if wrapped and argv[1] in ("-c", "-lc", "-Command") else ""


def edited_by(tool: str, arguments: Json, command: str) -> list[str]:
    if "apply_patch" in tool or "apply_patch" in command[:200]:
        patch = command or string(arguments.get("patch") or arguments.get("input"))
        return list(dict.fromkeys(_PATCHED.findall(patch)))
    if tool == "file_change" and isinstance(changed := arguments.get("paths"), list):
        return list(map(string, changed))
    if not _EDIT_TOOL.search(tool) or arguments.get("command") == "view":
        return []
    paths = (string(arguments.get(key)) for key in ("file_path", "path", "notebook_path"))
    return [path for path in paths if path][:1]


def stated_exit_code(output: str) -> int | None:
    """As a shell tool states it, at the start of its output or in a JSON object."""
    if found := _STATUS.match(output):
        return int(found[1])
    result = decoded(output)
    return integer(result.get("exit_code", result.get("returncode")))


def outcome_of(calls: Sequence[Call]) -> tuple[Outcome, str]:
    """What the last run of tests says, unless an edit has come since; and what that rests on."""
    for call in reversed(calls):
        if call.name.endswith("run_tests"):
            if found := re.search(r'"status": ?"(passed|failed)"', call.result):
                return Outcome(found[1]), f"{found[1]}: {call.name}"
            break
        if (outcome := _tested(call.command, call.exit_code)) is not None:
            said = f"{outcome}: `{call.command[:200]}` exited with {call.exit_code}"
            return outcome, "" if outcome is Outcome.UNKNOWN else said
        if (call.edited or _EDITS.search(call.command)) and not call.failed:
            break
    return Outcome.UNKNOWN, ""


def _tested(line: str, exit_code: int | None) -> Outcome | None:
    """None if the line runs no tests. The status of `pytest | tail` is that of `tail`."""
    commands, joints = _split(line)
    tests = [n for n, one in enumerate(commands) if _TEST.match(one) and not _RUNS_NONE.search(one)]
    if not tests:
        return None
    after = set(joints[tests[0] :])
    if "pipefail" in line:
        after.discard("|")
    if exit_code is None or after - {"&&"} or "||" in joints[: tests[0]][-1:]:
        return Outcome.UNKNOWN
    if exit_code == 0:
        return Outcome.PASSED
    # From 124 up, the program timed out, wasn't found or was killed.
    if not 0 < exit_code < 124 or "&&" in joints[tests[-1] :]:
        return Outcome.UNKNOWN
    return Outcome.FAILED


def _split(line: str) -> tuple[list[str], list[str]]:
    """The simple commands of a line, and the operator after each but the last."""
    line = _HERE_DOCUMENT.sub(r"\2", line).replace("\\\n", " ")
    line = re.sub(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""", "_", _REDIRECTION.sub(" ", line))
    line = re.sub(r"(?m)(?:^|\s)#.*|[()]", " ", line).strip().rstrip(";")
    parts = re.split(r"(&&|\|\||[|;&\n])\s*", line)
    return [" ".join(command.split()) for command in parts[::2]], parts[1::2]
