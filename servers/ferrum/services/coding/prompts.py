"""Ways of working with this server's tools, for a user to hand to their model."""

import json
from pathlib import Path

_FIX_TESTS = """\
Fix the failing tests in the workspace {workspace}, using Ferrum's tools.

1. Call `run_tests`{selection} and read the failures. If nothing fails, say so and stop.
2. Find the cause of the first failure with `read_file` and `grep`.
3. Fix that cause with `edit_file` or `apply_patch`, and run the tests again, until they pass.
4. {finish}

Don't change, skip or delete a test to make it pass. If a test itself is wrong, stop and say why.
"""

_TEST_FIRST = """\
Make this change test-first in the workspace {workspace}, using Ferrum's tools:

{task}

1. Call `run_tests`, to learn what fails already. Read the code and its tests with `grep` and \
`read_file`.
2. Add a test of the wanted behaviour, in the style of the others: a new file with `write_test`, \
or a new case with `edit_file`.
3. Run it, and check that it fails because the behaviour is missing and not by a mistake of its own.
4. Change the code until that test passes. Leave the tests as they are while you do.
5. {finish}
"""

_FINISH = (
    "Call `run_tests` with no `paths`, to see that nothing else broke, and read `git_diff`. "
    "Tell me what you changed and the counts of that last run. Commit only if I ask."
)


def fix_tests(tests: str, workspace: Path) -> str:
    selection = f" with `paths` = [{_quoted(tests)}]" if tests else ""
    return _FIX_TESTS.format(workspace=_quoted(workspace), selection=selection, finish=_FINISH)


def test_first(task: str, workspace: Path) -> str:
    return _TEST_FIRST.format(workspace=_quoted(workspace), task=task, finish=_FINISH)


def _quoted(name: str | Path) -> str:
    """As it would stand in a tool's arguments. A folder's name need not be UTF-8."""
    return json.dumps(str(name), ensure_ascii=False).encode(errors="backslashreplace").decode()
