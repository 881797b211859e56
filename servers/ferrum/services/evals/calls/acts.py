"""What calls did, whichever agent's tools they are: ran tests, edited files, or named them."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ferrum.engines.suites import is_test
from ferrum.services.evals.calls import shell
from ferrum.services.evals.calls.call import Call, texts_in

_SHELL_TOOLS = re.compile(
    r"(execute_)?bash|(local_)?shell|(run|exec|shell|run_shell)_command|command_execution"
)
_TEST_TOOLS = re.compile(r"run_tests|verify_change")
_EDIT_TOOLS = re.compile(
    r"(write|edit)(_file)?|(multi|notebook)edit|file_change|str_replace_(editor|based_edit_tool)"
)
_READ_TOOLS = re.compile(r"read(_file)?|grep|glob|ls|list_dir|git_(diff|status|commit)")

_RUNS_TESTS = re.compile(
    r"(py\.?test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|run[-_]?tests(\.\w+)?"
    r"|(npm|pnpm|yarn|bun) (run )?(t|test(:\S+)?)|(go|cargo|dotnet|swift|deno|mix) (nex)?test"
    r"|(mvnw?|gradlew?|make|just|rake) (\S+ )*?(tests?|check|verify)|node (\S+ )*?--test"
    r"|(python[\d.]* )?\S*manage\.py test|ferrum verify) "
)
_RUNS_NONE = frozenset({"--help", "--version", "--collect-only", "--co"})
_INTERPRETERS = re.compile(r"python[\d.]*|node|ruby|(ba)?sh")
_EDITS_ALL = re.compile(r"(rm|mv|tee|touch|truncate|unlink|git (rm|mv|restore)) ")
_EDITS_LAST = re.compile(r"(cp|ln|install) ")
_EDITS_IN_PLACE = re.compile(r"(sed|perl) (\S+ )*?(-[a-zA-Z]*i|--in-place)")
_PATCHES = re.compile(r"(apply_?patch|patch|git apply) ")
_READS = re.compile(r"(cat|head|tail|less|more|ls|find|wc|diff|stat|mkdir|chmod|source|\.) ")
_READS_AFTER_A_SCRIPT = re.compile(r"([ef]?grep|rg|sed|awk) ")

_CODEX_HEADER = re.compile(r"^\*\*\* (Add File|Update File|Delete File|Move to): *+(.*\S)", re.M)
_DIFF_HEADER = re.compile(r"^--- (?:a/)?([^\t\r\n]++).*\n\+\+\+ (?:b/)?([^\t\r\n]+)", re.M)
_RENAME_HEADER = re.compile(r"^rename (?:from|to) (.*\S)", re.M)
_HOME = re.compile(r"~|\$HOME\b|\$\{HOME\}")
_IN_A_HOME = re.compile(r"^/(root|(home|Users)/[^/]+)(?=/)")
_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_MAX_PATH = 4096


@dataclass(frozen=True, kw_only=True)
class Act:
    """A path in the workspace is relative to it. Any other begins with `/`, `~` or `..`."""

    command: Sequence[str] = ()
    tests: bool = False
    names: Sequence[str] = ()
    """The paths that it reads or enters."""
    edits: Sequence[str] = ()
    """An empty one is a file that the call doesn't name."""
    creates: Sequence[str] = ()
    """Those of `edits` that are known to be new."""


def acts_of(calls: Sequence[Call], folder: str = "") -> list[list[Act]]:
    """Those of each call. `folder` is the workspace's absolute path, if that is known."""
    reader = _Reader(folder)
    return [list(reader.acts(call)) for call in calls]


def is_test_path(path: str) -> bool:
    """Of a test, or of a folder of tests."""
    return path not in ("", ".") and (is_test(path) or is_test(f"{path}/_"))


def normalised(path: str) -> str:
    path = "/" + path.replace("\\", "/") if _DRIVE.match(path) else path
    if home := _HOME.match(path):
        return posixpath.normpath(f"/~{path[home.end() :]}").replace("/~", "~", 1)
    return posixpath.normpath(path)


def is_absolute(path: str) -> bool:
    return normalised(path).startswith(("/", "~"))


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def is_outside(path: str, folder: str) -> bool:
    """Without the workspace's folder, an absolute path may well be in it."""
    return path.startswith("~") or is_within(path, "..") or bool(folder and path.startswith("/"))


class _Reader:
    def __init__(self, folder: str) -> None:
        self._folder = folder and normalised(folder)
        # A redacted trace has `~` for the home folder.
        self._spellings = [self._folder, _IN_A_HOME.sub("~", self._folder)] if folder else []
        self._in_bash = "."

    def acts(self, call: Call) -> Iterator[Act]:
        # SWE-agent's editing commands go through its shell, but are no shell lines.
        is_editor = call.edited and "apply_patch" not in call.command
        if (call.command or _SHELL_TOOLS.fullmatch(call.tool.lower())) and not is_editor:
            yield from self._of_a_shell(call)
            return
        act = _of_a_tool(call.tool.lower(), call.arguments)
        yield self._placed(replace(act, edits=call.edited or act.edits), ".")

    def _of_a_shell(self, call: Call) -> Iterator[Act]:
        given = call.arguments
        # Claude Code's shell stays in the folder where the last call left it.
        stays = call.name == "Bash"
        here = self._in_bash if stays else "."
        for folder in _texts(given, "workdir", "cwd"):
            yield Act(names=[here := self._place(folder, here)])
        line = next(filter(None, map(given.get, ("command", "cmd", "argv", "input"))), "")
        for command in shell.commands(line if isinstance(line, str) else list(texts_in(line))):
            act = self._placed(_of_a_command(command), here)
            if command.program in ("cd", "pushd") and _operands(command):
                here = act.names[0]
            # Ferrum's jobs work on a copy.
            if call.tool == "run_command" and "argv" in given and not given.get("apply_changes"):
                act = replace(act, names=[*act.names, *act.edits], edits=(), creates=())
            yield act
        if stays:
            self._in_bash = "." if is_outside(here, self._folder) else here

    def _placed(self, act: Act, here: str) -> Act:
        names, edits, creates = (
            [path and self._place(path, here) for path in paths]
            for paths in (act.names, act.edits, act.creates)
        )
        return replace(act, names=names, edits=edits, creates=creates)

    def _place(self, path: str, here: str) -> str:
        path = normalised(path[:_MAX_PATH])
        if not path.startswith("~"):
            start = here if here.startswith("~") else posixpath.join(self._folder, here)
            path = normalised(posixpath.join(start, path))[:_MAX_PATH]
        for folder in self._spellings:
            if is_within(path, folder):
                return path[len(folder) :].lstrip("/") or "."
        return path


def _of_a_tool(tool: str, arguments: Mapping[str, Any]) -> Act:
    paths = _texts(arguments, "path", "file_path", "notebook_path", "paths")
    if isinstance(changes := arguments.get("changes"), list):
        paths += (path for one in changes if isinstance(one, dict) for path in _texts(one, "path"))
    if _TEST_TOOLS.fullmatch(tool):
        return Act(tests=True, names=paths)
    if tool == "apply_patch":
        return _of_a_patch("\n".join(texts_in(arguments)))
    if tool == "write_test":
        return Act(edits=paths, creates=paths)
    if _EDIT_TOOLS.fullmatch(tool):
        return Act(names=paths) if arguments.get("command") == "view" else Act(edits=paths or [""])
    return Act(names=paths if _READ_TOOLS.fullmatch(tool) else ())


def _of_a_command(command: shell.Command) -> Act:
    line, operands = command.line, _operands(command)
    if _runs_tests(command):
        # Its log is no edit.
        return Act(command=command.words, tests=True, names=[*command.reads, *command.writes])
    if command.program in ("cd", "pushd") or _READS.match(line):
        act = Act(names=operands)
    elif _EDITS_ALL.match(line):
        act = Act(edits=operands[1:] if command.program == "git" else operands)
    elif _EDITS_LAST.match(line):
        act = Act(names=operands[:-1], edits=operands[-1:])
    elif _EDITS_IN_PLACE.match(line):
        act = Act(edits=_after_the_script(command))
    elif _READS_AFTER_A_SCRIPT.match(line):
        act = Act(names=_after_the_script(command))
    elif _PATCHES.match(line):
        act = _of_a_patch("\n".join([command.stdin, *operands]))
    else:
        act = Act()
    names, edits = [*act.names, *command.reads], [*act.edits, *command.writes]
    return replace(act, command=command.words, names=names, edits=edits)


def _runs_tests(command: shell.Command) -> bool:
    if not _RUNS_NONE.isdisjoint(command.words):
        return False
    if _INTERPRETERS.fullmatch(command.program):
        script = "".join(word for word in command.words[1:2] if not word.startswith("-"))
    else:
        script = "".join(word for word in command.words[:1] if "/" in word)
    name = posixpath.basename(script)
    return bool(_RUNS_TESTS.match(command.line)) or is_test_path(name)


def _operands(command: shell.Command) -> list[str]:
    return [word for word in command.words[1:] if word and not word.startswith("-")]


def _after_the_script(command: shell.Command) -> list[str]:
    """The files of `sed` or `grep`, without its patterns and the numbers of its options."""
    words = command.words
    pairs = pairwise(words)
    rest = [b for a, b in pairs if b and a != "-e" and not re.fullmatch(r"-.*|\d+", b, re.DOTALL)]
    return rest if "-e" in words else rest[1:]


def _of_a_patch(patch: str) -> Act:
    codex, unified = _CODEX_HEADER.findall(patch), _DIFF_HEADER.findall(patch)
    named = [*(path for _, path in codex), *(path for pair in unified for path in pair)]
    edits = [path for path in (*named, *_RENAME_HEADER.findall(patch)) if path != "/dev/null"]
    creates = [path for kind, path in codex if kind == "Add File"]
    creates += [new for old, new in unified if old == "/dev/null"]
    return Act(edits=edits or [""], creates=creates)


def _texts(arguments: Mapping[str, Any], *names: str) -> list[str]:
    return [text for name in names for text in texts_in(arguments.get(name)) if text]
