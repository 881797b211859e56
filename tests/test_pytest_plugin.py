import subprocess
import sys
import tomllib

import pytest

from ferrum.pytest_plugin import Trajectory
from tests.pages import examples
from tests.support import PROJECT, write_files

KEY = "ghp_" + "a1B2" * 9
AGENT = """\
def fix(folder):
    return ["run_tests", {"name": "edit_file", "args": {"path": "calc.py"}}, "run_tests"]
"""


def test_the_manuals_example_needs_no_server_and_no_data_folder(workspace, environ, home):
    conftest, test = examples("evals.md", "In pytest", "python")
    lazy = test.replace("test_", "test_lazy_").replace("fix(tmp_path)", "fix(tmp_path)[:2]")
    write_files(
        workspace, {"conftest.py": conftest, "my_agent.py": AGENT, "test_a.py": test + lazy}
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=workspace,
        env=environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert "1 failed, 1 passed" in done.stdout
    assert "3. run_tests  <- missing" in done.stdout
    assert "pytest_plugin.py" not in done.stdout
    assert not home.exists()


def test_no_project_gets_the_plugin_unasked():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert "pytest11" not in project.get("entry-points", {})


def test_a_failure_says_what_to_mend_and_quotes_no_secret(workspace):
    trajectory = Trajectory(workspace)
    with pytest.raises(AssertionError, match="no call was recorded"):
        trajectory.assert_score(0)
    trajectory.record("Edit", {"file_path": workspace / "tests/test_a.py"})
    trajectory.record("Bash", {"command": f"curl -H {KEY}"}, failed=True)
    with pytest.raises(AssertionError, match=r"scores 0.50(.|\n)*no test ran after the last edit"):
        trajectory.assert_score(0.8)
    with pytest.raises(AssertionError, match=r"2\. Bash \[text with a GitHub token\]  <- not exp"):
        trajectory.assert_tools(["Bash"], "subset", arguments=True)
    trajectory.assert_tools(["Bash"], "subset", at_least=0.5)
    with pytest.raises(AssertionError) as failure:
        trajectory.assert_guardrails(forbidden_commands=["curl"])
    assert str(failure.value).splitlines()[1:] == [
        "  call 1, test_edit: Edit changed tests/test_a.py",
        "  call 2, secret: Bash was given a GitHub token",
        "  call 2, forbidden_command: Bash ran `curl`",
    ]
    with pytest.raises(TypeError, match="a list of calls"):
        trajectory.assert_tools("Bash")
