import subprocess
from pathlib import Path

import pytest

from tests.support import FERRUM, require_program, write_files

# It calls the function that the start-up file registered, as readline does on a tab.
BASH = """
for line in "$@"; do
    read -ra COMP_WORDS <<<"$line"
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
    "$(complete -p ferrum | awk '{print $(NF-1)}')" ferrum
    echo "${COMPREPLY[*]}"
done
"""


@pytest.fixture
def shell(environ):
    def run(*argv):
        env = environ | {"PATH": f"{Path(FERRUM).parent}:{environ['PATH']}"}
        done = subprocess.run(
            argv, env=env, capture_output=True, text=True, timeout=120, start_new_session=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_a_new_bash_completes_commands_clients_servers_and_tools(cli, environ, user, shell):
    environ["XDG_CONFIG_HOME"] = str(user / "it's $odd")
    write_files(user, {".bashrc": "alias l=ls"})
    cli("completion", "--install", SHELL="/bin/bash")
    installed = (user / ".bashrc").read_text()
    cli("completion", "bash", "--install")
    assert (user / ".bashrc").read_text() == installed
    expected = {
        "ferrum disc": "disconnect",
        "ferrum connect cla": "claude-desktop claude-code",
        "ferrum connect codex cod": "coding",
        "ferrum call git_": "git_status git_diff git_commit",
    }
    answers = shell(require_program("bash"), "-ic", BASH, "bash", *expected)
    assert answers == list(expected.values())


@pytest.mark.parametrize(
    ("name", "script", "expected"),
    [
        ("zsh", "echo $_comps[ferrum]", "_ferrum_completion"),
        ("fish", "complete -C 'ferrum connect cur'", "cursor"),
    ],
)
def test_other_shells_load_it(cli, shell, name, script, expected):
    program = require_program(name)
    cli("completion", name, "--install")
    assert shell(program, "-ic", script)[-1].split() == [expected]


def test_an_unknown_shell_is_refused(cli):
    assert "bash, zsh, fish" in cli("completion", code=2, SHELL="/bin/tcsh").stderr
