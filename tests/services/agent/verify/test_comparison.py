"""Verdicts on everyday changes. Each runs in this process, on a stand-in for pytest."""

import itertools
import sys
from types import ModuleType, SimpleNamespace

import pytest

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.client import to_json
from ferrum.services.agent.verify import reading
from ferrum.services.agent.verify.outcomes import Outcomes
from ferrum.services.agent.verify.trees import Entry, Tree
from ferrum.services.agent.verify.verifier import Verifier
from tests.services.agent.verify.cases import FIXED, GREEN, PROJECT, RED, edited, source

GOOD = PROJECT | FIXED
WRONG = source("    return price - percent\n")
SKIP = "import pytest\nskip = pytest.mark.skip\n"


def tree_of(entries):
    return Tree(repr(sorted(entries.items())), entries)


class Trees:
    """A blob is its own text."""

    async def texts(self, tree, paths):
        return {path: tree.files[path].blob for path in paths if path in tree.files}

    async def altered(self, tree, entries):
        return tree_of({path: entry for path, entry in (tree.files | entries).items() if entry})


def run_tests(tree):
    def load(path):
        module = sys.modules[path.removesuffix(".py")] = ModuleType(path)
        exec(tree.files[path].blob, vars(module))
        return vars(module)

    def add(id, outcome, error=""):
        run.results.add(id=id, path=id.partition("::")[0], outcome=outcome, message=repr(error))

    run = pb.RunTestsResponse()
    modules = [path for path in tree.files if path.endswith(".py") and "test_" not in path]
    try:
        for path in sorted(modules, key=lambda path: "/" in path):
            load(path)
        for path in (path for path in tree.files if "test_" in path):
            try:
                tests = {name: test for name, test in load(path).items() if "test_" in name}
            except ImportError as error:
                add(path, pb.TEST_OUTCOME_ERROR, error)
                continue
            for name, test in tests.items():
                try:
                    skipped = hasattr(test, "pytestmark") or test()
                except Exception as error:
                    add(f"{path}::{name}", pb.TEST_OUTCOME_FAILED, error)
                else:
                    outcome = pb.TEST_OUTCOME_SKIPPED if skipped else pb.TEST_OUTCOME_PASSED
                    add(f"{path}::{name}", outcome)
    except ImportError as error:
        run.status, run.output = pb.TEST_STATUS_ERROR, repr(error)
    finally:
        for path in tree.files:
            sys.modules.pop(path.removesuffix(".py"), None)
    return Outcomes(run)


async def verify(before, after):
    async def run(tree, _):
        return run_tests(tree)

    base, head = (
        tree_of({p: Entry("100644" if "." in p else "160000", text) for p, text in files.items()})
        for files in (before, after)
    )
    suite = SimpleNamespace(jobs=[], baseline=run, whole=run, run=run)
    return to_json(await Verifier(Trees(), suite, (), lambda _: None).verify(base, head))


def renamed(files, old, new):
    return {path.replace(old, new): text.replace(old, new) for path, text in files.items()}


def through_another_file(said):
    return PROJECT | {
        "api.py": "import shop\ndef total(price):\n    return shop.discounted(price, 25)\n",
        "tests/test_shop.py": "from api import total\nfrom shop import label\n"
        f"def test_total():\n    assert total(200) == 150, {said}\n{GREEN}",
    }


def draw(numbers=itertools.count()):  # noqa: B008
    return next(numbers)


WITH_CONFTEST = GOOD | {"tests/conftest.py": "from shop import label\nTEA = label('tea')\n"}
WITH_OLD_FAILURES = GOOD | {
    "tests/test_extra.py": "import an_optional_module\n",
    "tests/test_db.py": "def test_db():\n    raise ConnectionRefusedError\n",
}
TEST_FIRST = GOOD | {
    "tests/test_tax.py": f"{SKIP}from shop import taxed\ndef test_it():\n    assert taxed(3) == 6\n"
    "@skip\ndef test_on_windows():\n    assert taxed(1) == 2\n"
}
SKIPPED = PROJECT | edited(RED, f"@skip\n{RED}", SKIP)
FAR = through_another_file("total(200)")
BY_CHANCE = through_another_file(f"__import__('sys').modules['{__name__}'].draw()")
FIXTURE = "def tea():\n    assert 1 + 1 == 2\n"
USES_IT = GOOD | edited(GREEN, GREEN.replace("()", "(tea=None)", 1))

CASES = {
    "a renaming that conftest.py follows": (
        WITH_CONFTEST,
        renamed(WITH_CONFTEST, "label", "tag"),
        set(),
    ),
    "a renaming, and more in conftest.py": (
        WITH_CONFTEST,
        renamed(WITH_CONFTEST, "label", "tag") | {"tests/conftest.py": "TEA = 'Tea'\n"},
        {"test_changed"},
    ),
    "a renaming, and a new __init__.py": (
        GOOD,
        renamed(GOOD, "shop", "store") | {"tests/__init__.py": ""},
        set(),
    ),
    "old failures that are moved": (
        WITH_OLD_FAILURES,
        renamed(WITH_OLD_FAILURES, "tests/", "tests/unit/"),
        {"failed_before"},
    ),
    "a fixture that moves to conftest.py": (
        USES_IT | {"tests/test_shop.py": USES_IT["tests/test_shop.py"] + FIXTURE},
        USES_IT | {"tests/conftest.py": FIXTURE},
        set(),
    ),
    "a skipped test in a file that loads at last": (
        TEST_FIRST,
        TEST_FIRST | {"shop.py": GOOD["shop.py"] + "def taxed(price):\n    return 2 * price\n"},
        set(),
    ),
    "a fix whose test is no longer skipped": (SKIPPED, GOOD, set()),
    "a skipped test that is bent to a wrong fix": (
        SKIPPED,
        WRONG | edited("150", "175"),
        {"test_changed"},
    ),
    "a fix whose test is deleted": (PROJECT, GOOD | edited(RED, ""), {"fewer_tests"}),
    "a wrong fix behind another file": (FAR, FAR | WRONG, {"related_failure"}),
    "a failure that never says the same": (BY_CHANCE, BY_CHANCE | WRONG, {"failed_before"}),
    "a submodule at another commit": (GOOD | {"lib": "a"}, GOOD | {"lib": "b"}, {"could_not_run"}),
}


@pytest.mark.parametrize("name", CASES)
async def test_what_is_found(name):
    before, after, kinds = CASES[name]

    assert {finding["kind"] for finding in (await verify(before, after))["findings"]} == kinds


@pytest.mark.parametrize("check", ["== 150", "== 150.0"])
async def test_a_mended_test_has_the_name_by_which_a_merge_can_find_it(check):
    after = GOOD | edited(RED, RED.replace("test_discount", "test_sale").replace("== 150", check))

    assert (await verify(PROJECT, after))["red_to_green"] == ["tests/test_shop.py::test_sale"]


async def test_moved_tests_are_not_each_compared_with_all_others(monkeypatch):
    looks, located = [], reading._located
    monkeypatch.setattr(reading, "_located", lambda *given: looks.append(1) or located(*given))
    tests = "".join(f"def test_{n}():\n    assert {n} < 99\n" for n in range(60))

    result = await verify({"test_a.py": tests}, {"test_b.py": tests})

    assert (result["findings"], len(looks) < 20 * 60) == ([], True)
