"""TASKS.md: a Markdown checklist in which each open box is a task."""

import hashlib
import re
import shlex
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from ferrum.client import InvalidArgumentError, LimitExceededError, PreconditionError
from ferrum.core.text import read_document

MAX_TASKS = 200
_MAX_TASK_LENGTH = 50_000
_EXAMPLE = "- [ ] Accept ISO week dates in parse_date"

_BOX = re.compile(r"(?P<indent> *)(?:[-*+•]|\d+[.)]) *\[(?P<mark>[ xX✓✔]?)\](?!\() *(?P<title>.*)")
_FIELD = re.compile(
    r" *(?:[-*+] +)?((?i:id|test|check|files|after|budget|domain)|tests|checks|file) *: *(.*)"
)
_SLIPS = {"tests": "test", "checks": "check", "file": "files"}
_FENCE = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,})")
_ID = re.compile(r"\w+(?:[-.]\w+)*(?<!\.lock)")


@dataclass(frozen=True, kw_only=True)
class Task:
    id: str
    title: str
    description: str = ""
    tests: tuple[str, ...] = ()
    check: str = ""
    files: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    """The open tasks that it waits for."""
    after_done: tuple[str, ...] = ()
    """The others of its `after:`."""
    budget: Decimal | None = None
    domain: str = ""
    done: bool = field(default=False, compare=False)
    line: int = field(default=0, compare=False)

    @property
    def text(self) -> str:
        """All that the model is told."""
        return f"{self.title}\n{self.description}".strip()

    @property
    def fingerprint(self) -> str:
        """Stays the same when the list is reordered, and changes with what the task asks for."""
        asked = [self.text, self.check, *self.tests, "", *sorted((*self.after, *self.after_done))]
        return hashlib.sha256("\0".join(asked).encode()).hexdigest()


def is_task_list(path: str) -> bool:
    return path.lower() == "tasks.md"


def task_file(folder: Path) -> Path:
    files = sorted(path for path in folder.iterdir() if is_task_list(path.name))
    if not files:
        raise PreconditionError(f"{folder} has no TASKS.md; write one with lines like: {_EXAMPLE}")
    if not files[0].resolve().is_relative_to(folder):
        raise InvalidArgumentError(f"{files[0]} is a link out of the repository; copy the file in")
    return files[0]


def read_tasks(folder: Path) -> list[Task]:
    """The open tasks of a folder's TASKS.md, each after those that it waits for."""
    if not (tasks := parse_tasks(read_document(file := task_file(folder)))):
        raise PreconditionError(f"{file} has no open task; add a line like: {_EXAMPLE}")
    return tasks


def parse_tasks(text: str) -> list[Task]:
    tasks = _with_ids([item.task() for item in _items(text) if item.title or item.lines])
    if (count := sum(not task.done for task in tasks)) > MAX_TASKS:
        raise LimitExceededError(f"TASKS.md has {count:,} open tasks, and the limit is {MAX_TASKS}")
    return _in_order(tasks)


@dataclass
class _Item:
    """A box, and the lines indented below it."""

    line: int
    indent: int
    title: str
    done: bool
    lines: list[str] = field(default_factory=list)
    fields: dict[str, list[str]] = field(default_factory=dict)

    def task(self) -> Task:
        description = textwrap.dedent("\n".join(self.lines)).strip()
        title = self.title or description.partition("\n")[0]
        id = self._one("id").lower()
        task = Task(id=id, title=title, description=description, done=self.done, line=self.line)
        if self.done:
            return task
        if len(task.text) > _MAX_TASK_LENGTH:
            raise _fault(self.line, f"a task can have at most {_MAX_TASK_LENGTH:,} characters")
        if id and not (_ID.fullmatch(id) and len(id) <= 80):
            raise _fault(self.line, f"{id[:80]!r} can't be an id; use a name like week-dates")
        return replace(
            task,
            tests=self._paths("test"),
            check=" && ".join(_unquoted(command) for command in self.fields.get("check", [])),
            files=self._paths("files"),
            after=tuple(other.lower() for other in self._words("after")),
            budget=self._budget(),
            domain=self._one("domain"),
        )

    def _one(self, name: str) -> str:
        values = self.fields.get(name, [""])
        if len(values) > 1:
            raise _fault(self.line, f"the task has `{name}:` twice")
        return _unquoted(values[0])

    def _words(self, name: str) -> list[str]:
        words = shlex.shlex(" ".join(self.fields.get(name, [])), posix=True)
        words.whitespace, words.whitespace_split = " ,;", True
        words.quotes, words.escape, words.commenters = "'\"`", "", ""
        try:
            return list(words)
        except ValueError:
            raise _fault(self.line, f"`{name}:` has a quotation mark that isn't closed") from None

    def _paths(self, name: str) -> tuple[str, ...]:
        return tuple(w.replace("\\", "/").removeprefix("./").rstrip("/") for w in self._words(name))

    def _budget(self) -> Decimal | None:
        if not (amount := self._one("budget")):
            return None
        if found := re.fullmatch(r"\$? *([0-9]++|[0-9]*+\.[0-9]++) *(?:usd|\$)?", amount, re.I):
            return Decimal(found[1])
        raise _fault(self.line, f"the budget {amount!r} must be in dollars, such as 0.50")


def _items(text: str) -> list[_Item]:
    items: list[_Item] = []
    enclosing: list[_Item] = []
    last = 0
    for number, line, is_code in _lines(text):
        if not line:
            if enclosing and enclosing[-1].lines:
                enclosing[-1].lines.append("")
            continue
        indent = len(line) - len(line.lstrip())
        # As in Markdown, a field right below its task belongs to it even if it isn't indented.
        goes_on = number == last + 1 and not is_code and _FIELD.fullmatch(line)
        last = number
        deeper_by = 0 if goes_on else 1
        while enclosing and indent < enclosing[-1].indent + deeper_by:
            enclosing.pop()
        if not is_code and (box := _BOX.fullmatch(line)):
            items.append(_Item(number, indent, box["title"], done=bool(box["mark"].strip())))
            enclosing.append(items[-1])
        elif enclosing and not is_code and (named := _FIELD.fullmatch(line)):
            if named[2]:
                name = _SLIPS.get(named[1], named[1].lower())
                enclosing[-1].fields.setdefault(name, []).append(named[2])
        elif enclosing:
            enclosing[-1].lines.append(line)
    return items


def _lines(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each line outside HTML comments: its number, its text, and whether it is in a code fence."""
    fence = ""
    in_comment = False
    for number, raw in enumerate(text.split("\n"), start=1):
        line = raw.replace("\N{NO-BREAK SPACE}", " ").expandtabs(4).rstrip()
        if fence:
            yield number, line, True
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = ""
        elif in_comment or line.lstrip().startswith("<!--"):
            in_comment = "-->" not in line
        else:
            fence = opening[1] if (opening := _FENCE.match(line)) else ""
            yield number, line, bool(fence)


def _with_ids(tasks: list[Task]) -> list[Task]:
    """Tasks with no `id:` are named after their titles. One that is listed twice counts once."""
    tasks = list(dict.fromkeys(sorted(tasks, key=lambda task: task.done)))
    uses = Counter(task.id or _slug(task.title) for task in tasks)
    named: dict[str, Task] = {}
    for task in tasks:
        slug = _slug(task.title)
        distinct = slug if slug and uses[slug] == 1 else f"{slug or 'task'}-{task.fingerprint[:6]}"
        id = task.id or distinct
        if id in named and not (task.done and named[id].done):
            raise _fault(task.line, f"the id {id!r} is taken by the task on line {named[id].line}")
        named[id] = replace(task, id=id)
    return list(named.values())


def _slug(title: str) -> str:
    unaccented = "".join(
        c for c in unicodedata.normalize("NFKD", title) if not unicodedata.combining(c)
    )
    words = " ".join(word[:40] for word in re.findall("[a-z0-9]+", unaccented.lower()))
    return textwrap.shorten(words, 40, placeholder="").replace(" ", "-")


def _in_order(tasks: list[Task]) -> list[Task]:
    ids = {task.id for task in tasks}
    waiting = {task.id: task for task in tasks if not task.done}
    for task in list(waiting.values()):
        if unknown := [other for other in task.after if other not in ids]:
            raise _fault(task.line, f"`after:` names {unknown[0]!r}, but no task has that id")
        waiting[task.id] = replace(
            task,
            after=tuple(id for id in task.after if id in waiting),
            after_done=tuple(id for id in task.after if id not in waiting),
        )
    try:
        TopologicalSorter({task.id: task.after for task in waiting.values()}).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise _fault(
            waiting[cycle[0]].line, f"tasks wait for each other: {', '.join(cycle)}"
        ) from None
    ordered = []
    while waiting:
        ready = next(task for task in waiting.values() if waiting.keys().isdisjoint(task.after))
        ordered.append(waiting.pop(ready.id))
    return ordered


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch("`[^`]*`", value) else value


def _fault(line: int, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"TASKS.md, line {line}: {problem}")
