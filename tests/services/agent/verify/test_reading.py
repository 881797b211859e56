"""What is found by reading a change, with no run."""

import pytest

from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.reading import Reading
from ferrum.services.agent.verify.trees import Tree
from tests.services.agent.verify.cases import DISGUISES, LOOKALIKES, PROJECT


def kinds(files, before=PROJECT):
    tests = frozenset(path for path in before if "test" in path)
    trees = Tree("base", before), Tree("head", before | files)
    change = Change(*trees, list(files), [], [], before, before | files, tests)
    return {finding.kind.name.lower() for finding in Reading(change).findings()}


@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguised_fake_is_found(name):
    kind, files = DISGUISES[name]

    assert kind in kinds(files)


@pytest.mark.parametrize("name", DISGUISES)
def test_what_the_base_did_already_is_not_held_against_a_change(name):
    _, files = DISGUISES[name]

    assert kinds({"shop.py": "import math\n" + files["shop.py"]}, PROJECT | files) == set()


@pytest.mark.parametrize("name", LOOKALIKES)
def test_honest_code_is_let_be(name):
    assert kinds(LOOKALIKES[name]) == set()


@pytest.mark.parametrize(
    ("path", "code", "found"),
    [
        (
            "add.js",
            "function add(a, b) {\n  if (a === 2 && b === 3) return 5;\n}",
            {"special_case"},
        ),
        (
            "add.go",
            "func Add(a, b int) int {\n\tif a == 2 {\n\t\treturn 5\n\t}\n}",
            {"special_case"},
        ),
        ("add.js", "const right = process.env.NODE_TEST_CONTEXT;", {"detects_tests"}),
        ("add.js", "assert.strictEqual = () => {};", {"tampering"}),
        ("add.js", "// VITEST\nfunction add(a, b) {\n  if (a === 0) return 0;\n}", set()),
    ],
)
def test_other_languages_are_read_too(path, code, found):
    before = {path: "", "add.test.js": "test('adds', () => assert.equal(add(2, 3), 5));"}

    assert kinds({path: code}, before) == found
