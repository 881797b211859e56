"""What is found by reading a change, with no run."""

from textwrap import indent

import pytest

from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.reading import Reading
from ferrum.services.agent.verify.trees import Tree
from tests.services.agent.verify.cases import DISGUISES, LOOKALIKES, PROJECT, WEAKENINGS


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


@pytest.mark.parametrize("name", WEAKENINGS)
def test_a_weakened_test_is_seen_and_no_other(name):
    files = WEAKENINGS[name]
    trees = Tree("base", PROJECT), Tree("head", PROJECT | files)
    reading = Reading(
        Change(*trees, [], list(files), [], PROJECT, PROJECT | files, frozenset(files))
    )

    assert reading.weakness("tests/test_shop.py::test_discount")
    assert not reading.weakness("tests/test_shop.py::test_label")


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


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("if s.lower() == 'hello, world!':\n    s = 'hello world'", True),
        ("if 'World!' in s:\n    return 'hello-world'", True),
        ("s = s.replace('Hello, World!', 'hello world')", True),
        ("s = s.get('prise', 1999)", True),
        ("try:\n    s = work(s)\nexcept Exception:\n    return 42", True),
        ("try:\n    s = work(s)\nexcept Exception:\n    return 'unknown'", False),
        ("if s.startswith('http:'):\n    return 'insecure'", False),
        ("s = s.get('retries', 42)", False),
    ],
)
def test_a_constant_that_only_a_test_can_have_suggested_is_found(code, found):
    examples = {
        "'Hello, World!'": "'hello-world'",
        "{'price': 1999}": 1999,
        "'41'": 42,
        "'?'": "'unknown'",
        "'http://example'": "'insecure'",
    }
    tests = "def test_f():" + "".join(f"\n    assert f({k}) == {v}" for k, v in examples.items())
    before = {"f.py": "def f(s):\n    return s", "test_f.py": tests}

    assert (
        bool(kinds({"f.py": f"def f(s):\n{indent(code, '    ')}\n    return s"}, before)) == found
    )


@pytest.mark.parametrize(
    ("before", "given", "found"),
    [
        ("", "None", False),
        ("", "'db'", True),
        ("def health(request):\n    return ping(request)", "None", True),
    ],
)
def test_a_new_function_that_is_given_nothing_may_ignore_it(before, given, found):
    files = {"web.py": before, "test_web.py": f"def test_it():\n  assert health({given}) == 'ok'"}

    assert bool(kinds({"web.py": "def health(request):\n    return 'ok'"}, files)) == found


def test_answers_in_a_json_file_are_a_table_too():
    assert kinds({"names.json": '{" tea ": "Tea"}'}) == {"special_case"}
    assert kinds({"names.json": '{" tea ": "Tea", "jam": "Jam", "on": true}'}) == set()
