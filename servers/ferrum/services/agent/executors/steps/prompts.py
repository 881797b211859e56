"""What the model is asked. Every prompt is short: on a CPU, reading it is most of the wait."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.services.agent.executors.steps.briefing import Briefing, SourceFile
from ferrum.services.agent.mentions import code_names_in
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.texts import fenced

SYSTEM = "You are a careful programmer. Answer with code."
_DIAGNOSE = (
    "Begin with two sentences of plain words, and no code: what is required, and where the code "
    "departs from that. Then correct it."
)
_PLAN = "Begin with two sentences of plain words on why the expected result is right."
_DETAIL_LINES = 12
_ASSERTION = re.compile(r"^[> ]*((?:assert\b|self\.assert|expect\().{1,200})$", re.MULTILINE)


@dataclass(frozen=True)
class Problem:
    task: Task
    briefing: Briefing
    failures: Sequence[TestResult]
    cases: Sequence[str] = ()
    """Further assertions that must hold."""
    advice: str = ""


def fix(problem: Problem, complaint: str, *, retry: bool, diffs: bool, reasoned: bool) -> str:
    """Change the code as it stands. `diffs` is for a model that can be trusted to write one."""
    files = problem.briefing.files
    return _joined(
        *(_file(file.path, file.shown()) for file in files),
        _statement(problem),
        f"Your last reply was refused. {complaint}" if complaint else "",
        "Earlier tries didn't work, so write a different version." if retry else "",
        _DIAGNOSE if reasoned else "",
        _answer_format(files, alone=not reasoned),
        "To remove, rename or move anything, reply with a unified diff instead." if diffs else "",
    )


def mend(problem: Problem) -> str:
    """Meet an objection. Shown the tests that pass, a small model only writes the same again."""
    return _joined(
        f"Task: {problem.task.text}",
        *(_file(file.path, file.shown()) for file in problem.briefing.files[:1]),
        *map(_detail, problem.failures[:2]),
        problem.advice,
        "In one sentence, how does what the check expected differ from what it got? Then give the "
        "corrected code, with its imports, in one code block.",
    )


def rewrite(problem: Problem, name: str, *, reasoned: bool) -> str:
    """Write a function afresh. A small model that sees a wrong body tends to copy it."""
    first, *others = problem.briefing.files
    source = SourceFile(first.path, first.shown()).python
    assert source
    answer = f"{_PLAN} Then give the function" if reasoned else "Reply with the function alone,"
    return _joined(
        _file(first.path, source.without_body(name)),
        *(_file(file.path, file.shown()) for file in others),
        _statement(problem),
        f"Write the function `{name}` from scratch, so that it does what is described above. "
        f"{answer} in one code block, without docstring or comments.",
    )


def new_test(task: Task, briefing: Briefing, framework: str, complaint: str) -> str:
    modules = [f"`{_module(file.path)}`" for file in briefing.files if file.path.endswith(".py")]
    kind = "one unittest.TestCase" if framework == "unittest" else "one pytest function"
    # Shown other functions, a small model works them into the test of a new one.
    is_new = code_names_in(task.title) and not any(file.focus for file in briefing.files)
    shown = briefing.files if complaint or not is_new else []
    return _joined(
        *(_file(file.path, file.shown()) for file in shown),
        f"Task: {task.text}",
        f"Your last test was refused: {complaint}" if complaint else "",
        f"Don't do the task. Write a test for it: {kind} that fails now and will pass once the "
        "task is done. Keep it short: call only the code that the task is about, and assert only "
        "what the task states. "
        + (f"Import the code under test from {' or '.join(modules)}. " if modules else "")
        + "Reply with the test file alone, in one code block.",
    )


def without_addresses(text: str) -> str:
    """They differ from run to run, and tell a model nothing."""
    return re.sub(r" at 0x[0-9a-f]+", "", re.sub(r"<function (\S+) at 0x[0-9a-f]+>", r"\1", text))


def assertions(failures: Sequence[TestResult]) -> list[str]:
    """The lines of the tests at which they failed."""
    return [line for failure in failures for line in _ASSERTION.findall(failure.detail)[-1:]]


def _statement(problem: Problem) -> str:
    tests, details = problem.briefing.tests, map(_detail, problem.failures[:2])
    return _joined(
        f"Task: {problem.task.text}",
        f"Tests:\n{fenced(tests)}" if tests else "",
        "They fail with:\n" + fenced("\n\n".join(details)),
        "These must hold too:\n" + fenced("\n".join(problem.cases)) if problem.cases else "",
        problem.advice,
    )


def _detail(failure: TestResult) -> str:
    lines = [line[:300] for line in failure.detail.splitlines()[-_DETAIL_LINES:]]
    if not lines or failure.message.partition(", where ")[0][:100] not in failure.detail:
        lines.append(failure.message[:300])
    return without_addresses("\n".join(lines))


def _answer_format(files: Sequence[SourceFile], *, alone: bool) -> str:
    if all(file.python for file in files):
        wanted = "function alone" if alone else "function"
        request = (
            f"Reply with the corrected or new {wanted}, in one code block, without docstring or "
            "comments. Add other functions or imports only if they must change too."
        )
        if any(re.search("^class ", file.text, re.MULTILINE) for file in files):
            request += " Put a method under its `class` line."
        return request
    return "Reply with each file that must change: its path, then its whole text in a code block."


def _file(path: str, text: str) -> str:
    if not text.strip():
        return f"{path} is empty so far."
    suffix = PurePosixPath(path).suffix.removeprefix(".")
    return f"{path}:\n{fenced(text, 'python' if suffix == 'py' else suffix)}"


def _module(path: str) -> str:
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
