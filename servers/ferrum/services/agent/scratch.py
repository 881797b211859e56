"""The repository of an exercise, which lasts only while that is worked."""

import asyncio
import re
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from ferrum.api.agent.v1.exercise_pb2 import Exercise
from ferrum.client import CallContext, InvalidArgumentError
from ferrum.engines.git import Git
from ferrum.engines.origin import Origin
from ferrum.services.agent.verify.trees import Entry, Trees

_OUTSIDE = re.compile(r"(^|/)(\.{0,2}|\.git)(/|$)|[\0\\]", re.IGNORECASE)


async def check(exercise: Exercise, context: CallContext) -> None:
    """Find what is wrong with an exercise before anything is spent on its suite."""

    def fault(problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"the exercise {exercise.id}: {problem}", field="exercise")

    if not re.fullmatch(r"\w[\w.-]*", exercise.id):
        raise fault("its id may have only letters, digits, `_`, `-` and `.`")
    for path in (*exercise.files, *exercise.from_solution):
        if _OUTSIDE.search(path):
            raise fault(f"{path!r} is no path within a repository")
    if not (exercise.commit or exercise.files):
        raise fault("it needs `files` or a `commit`")
    if exercise.from_solution and not exercise.solution:
        raise fault("its `from_solution` needs a `solution`")
    if exercise.solution and not exercise.commit:
        raise fault("its `solution` needs a `commit` to start from")
    for commit in filter(None, [exercise.commit, exercise.solution]):
        git = await Git.open(context.roots[0], context)
        named = ("--end-of-options", f"{commit}^{{commit}}")
        if not await git.succeeds("rev-parse", "--verify", "--quiet", *named):
            raise fault(f"{git.top} has no commit {commit}")


@asynccontextmanager
async def scratch_repository(
    exercise: Exercise,
    without: Iterable[str],
    context: CallContext,
    folder: Path,
    patch: bytes = b"",
) -> AsyncIterator[Origin]:
    """One that starts from a commit borrows the workspace's toolchain, and no other does."""
    entries: dict[str, Entry | None] = {}
    if exercise.commit:
        origin = await Origin.open(context.roots[0], context)
        start = await _resolved(origin.git, exercise.commit)
        if exercise.solution:
            solved = await Trees(origin.git).of(await _resolved(origin.git, exercise.solution))
            entries = {path: solved.files.get(path) for path in exercise.from_solution}
        async with replace(origin, base=start).clone(folder, ()) as clone:
            yield await _laid_over(clone.git, clone.context, exercise, entries, without, patch)
        return
    try:
        given = context.stands_for or context.origin or context.roots[0]
        context = replace(context, roots=(folder,), origin=None, stands_for=given)
        git = await Git.create(folder, context)
        yield await _laid_over(git, context, exercise, entries, without, patch)
    finally:
        await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))


async def solution_patch(exercise: Exercise, context: CallContext) -> bytes:
    git = await Git.open(context.roots[0], context)
    ends = [await _resolved(git, commit) for commit in (exercise.commit, exercise.solution)]
    others = [f":(exclude,literal){path}" for path in (*exercise.from_solution, *exercise.files)]
    return await git.run("diff-tree", "-p", "--binary", *ends, "--", ".", *others)


async def _laid_over(
    git: Git,
    context: CallContext,
    exercise: Exercise,
    entries: dict[str, Entry | None],
    without: Iterable[str],
    patch: bytes,
) -> Origin:
    trees = Trees(git)
    if patch:
        await git.run("apply", "--index", "--whitespace=nowarn", stdin=patch)
    entries |= {path: await trees.entry(text) for path, text in exercise.files.items()}
    start = await trees.of(await git.text("write-tree"))
    entries |= {path: None for path in without if path in start.files or path in entries}
    await trees.check_out(await trees.altered(start, entries))
    for key, value in (await Origin(git, context, "", "").identity()).items():
        await git.run("config", "--", key, value)
    await git.run("commit", "--quiet", "--allow-empty", "--no-gpg-sign", "--message=Start")
    return await Origin.open(git.top, context)


async def _resolved(git: Git, commit: str) -> str:
    return await git.text("rev-parse", "--verify", "--end-of-options", f"{commit}^{{commit}}")
