import socket
from dataclasses import replace

import pytest

from ferrum.client import Ferrum, PreconditionError
from ferrum.services.coding.testing.packages import Packages
from ferrum.services.coding.testing.set_up import set_up_steps
from ferrum.services.runner import set_ups
from tests.support import require_program, write_files
from tests.toolchains import NODE_TEST, package_json

INSTALL = """
mkdir -p node_modules/dep
echo "module.exports = { lock: '$(cat package-lock.json)', saw: '$(echo *)', at: $(date +%s%N)n }" \
    >node_modules/dep/index.js
"""
# It fails, to show what it was given, and tries to spoil that for later runs.
TELL = """test('a', () => {
  const { lock, saw, at } = require('dep'), fs = require('node:fs');
  for (const top of ['.', process.env.FERRUM_SET_UPS]) {
    try { fs.writeFileSync(`${top}/node_modules/dep/index.js`, '') } catch {}
  }
  throw new Error(`${lock}|${saw}|${at}`);
})"""
PROJECT = {
    "ferrum.toml": 'setup_command = "sh install.sh"\nsetup_inputs = ["*.sh"]\n'
    'test_command = "node --test"',
    "install.sh": INSTALL,
    "package.json": package_json("one"),
    "package-lock.json": "1",
    "a.test.js": NODE_TEST + TELL,
    "node_modules/dep/index.js": "module.exports = { lock: 'the checkout has it' }",
}


@pytest.fixture
def told(run_tests):
    require_program("node")

    async def told(files, context):
        answer = await run_tests(files, context)
        return answer["results"][0]["message"].split("|")

    return told


async def test_it_runs_once_for_its_inputs_and_sees_nothing_else(told, context, sandbox, workspace):
    context = replace(context, sandbox=sandbox)

    first = await told(PROJECT, context)
    again = await told({"other.js": "", "package.json": package_json("two")}, context)
    relocked = await told({"package-lock.json": "2"}, context)

    assert first[:2] == ["1", "install.sh node_modules package-lock.json package.json"]
    assert again == first
    assert relocked[0] == "2"
    assert "checkout" in (workspace / "node_modules/dep/index.js").read_text()


@pytest.mark.long
async def test_old_set_ups_make_way_and_are_made_again(told, context, home, monkeypatch):
    monkeypatch.setattr(set_ups, "MAX_KEPT", 1)

    first = await told(PROJECT, context)
    await told({"package-lock.json": "2"}, context)
    again = await told(PROJECT, context)

    assert (again[0], again != first) == ("1", True)
    assert len(list((home / "set-ups").iterdir())) == 1


async def test_a_python_environment_that_it_makes_is_used(run_tests, context, sandbox):
    make = "python -m venv --without-pip .venv && touch $(echo .venv/lib/*/site-packages)/dep.py"
    test = "import dep, unittest\nclass T(unittest.TestCase):\n    def test_a(self): pass"
    files = {"ferrum.toml": f"setup_command = '{make}'", "test_a.py": test}

    answer = await run_tests(files, replace(context, sandbox=sandbox))

    assert (answer["status"], answer["framework"]) == ("passed", "unittest"), answer


async def test_the_network_is_the_users_to_grant(run_tests, dispatcher, context):
    with socket.create_server(("127.0.0.1", 0)) as server:
        fetch = f"require('net').connect({server.getsockname()[1]}, '127.0.0.1', process.exit)"
        require_program("node")
        files = {
            "ferrum.toml": f'setup_command = ["node", "-e", "{fetch}"]',
            "a.test.js": NODE_TEST + "test('a', () => {})",
        }
        with pytest.raises(PreconditionError, match=r"needs the network.*ferrum allow --network"):
            await run_tests(files)

        operator = replace(context, scopes=frozenset({"use", "operator"}))
        await Ferrum(dispatcher, operator).runner.allow(allowance={"network": True})

        assert (await run_tests())["status"] == "passed"


async def test_a_step_that_fails_says_why_and_is_not_kept(run_tests, workspace, home):
    write_files(workspace, {"ferrum.toml": 'setup_command = "cat source.js"', "source.js": ""})

    with pytest.raises(PreconditionError, match=r"source.js: No such file.*setup_inputs"):
        await run_tests()

    assert not (home / "set-ups").exists()


def test_an_input_may_be_in_a_folder_that_is_otherwise_passed_over(workspace, home):
    files = {"ferrum.toml": 'setup_command = "true"\nsetup_inputs = ["vendor/*", "**/*.sh"]'}
    write_files(workspace, files | {"vendor/dep.tgz": "", "dist/built.sh": ""})

    (step,) = set_up_steps(Packages([]), workspace, home)

    assert list(step.inputs) == ["vendor/dep.tgz"]
