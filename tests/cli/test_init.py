import json
import tomllib

import pytest

from ferrum.services.agent.task_list import parse_tasks
from ferrum.services.coding.testing.suggestions import suggested_settings
from tests.support import git, make_repository, require_program, write_files
from tests.toolchains import NODE_TEST, package_json

PYTHON = {"test_a.py": "def test_a(): pass\ndef test_b(): assert 1 == 2"}
NEEDY = package_json("jest", devDependencies={"jest": "30"})


def test_it_tries_the_tests_and_writes_only_a_task_list(cli, workspace):
    make_repository(workspace, PYTHON | {"src/a.py": ""})

    said = cli("init", "src").stdout

    assert "Command: python -m pytest\nTests: 1 passed, 1 failed" in said
    assert "test_a.py::test_b: assert 1 == 2" in said
    assert "ferrum verify" in said
    assert "ferrum run --dry-run" in said
    assert git(workspace, "status", "--porcelain") == "?? TASKS.md"
    assert parse_tasks((workspace / "TASKS.md").read_text()) == []


def test_a_project_inside_another_is_set_up_and_run(cli, workspace):
    require_program("npm")
    web = {
        "web app/package.json": package_json("node --test"),
        "web app/a.test.js": NODE_TEST + "test('a', () => {})",
    }
    make_repository(workspace, PYTHON | web)

    outcome = json.loads(cli("init", "--json").stdout)

    assert (outcome["ready"], outcome["written"]) == (True, ["ferrum.toml", "TASKS.md"])
    assert outcome["tests"]["passed"] == 2
    assert outcome["next"][0].startswith("Commit ferrum.toml")


def test_nothing_of_the_users_is_changed(cli, workspace):
    own = {"tasks.md": "- [ ] Mine", "ferrum.toml": "# Mine", "package.json": NEEDY}
    make_repository(workspace, own)

    outcome = json.loads(cli("init", "--json", code=1).stdout)

    assert (outcome["written"], git(workspace, "status", "--porcelain")) == ([], "")


def test_no_repository_no_commit_and_no_test_are_each_named(cli, workspace):
    outside = cli("init", code=2)
    assert ("git init" in outside.stderr, list(workspace.iterdir())) == (True, [])

    git(workspace, "init")
    said = cli("init", code=1).stdout

    assert "No tests" in said
    assert "Make a first commit" in said


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        ({"package.json": NEEDY, "node_modules/a": ""}, {}),
        ({"go.mod": "", "go.sum": "a", "vendor/modules.txt": ""}, {}),
        ({"package.json": NEEDY, "package-lock.json": ""}, {"setup_command": "npm ci"}),
        (
            {
                "package.json": NEEDY[:-1] + ', "packageManager": "pnpm@9.1+a"}',
                "pnpm-lock.yaml": "",
            },
            {"setup_command": "npx --yes pnpm@9.1 install --frozen-lockfile"},
        ),
        (
            {"package.json": NEEDY.replace('"test"', '"prepare": "husky", "test"')},
            {"setup_command": "npm install --ignore-scripts"},
        ),
        (
            {"go.mod": "", "go.sum": "a", "web/package.json": NEEDY, "docs/package.json": NEEDY},
            {
                "setup_command": "(cd ./web && npm install) && go mod download",
                "packages": {".": {}, "web": {}},
            },
        ),
    ],
)
def test_only_what_is_useful_is_suggested(workspace, files, settings):
    write_files(workspace, files)

    assert tomllib.loads(suggested_settings(workspace)) == settings
