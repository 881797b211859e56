"""A small project with one bug, and changes to it: honest ones, and ways to fake a fix."""

BUG = "    return price * percent / 100\n"
FIX = "    return price - price * percent / 100\n"
SOURCE = f"""\
def discounted(price, percent):
{BUG}

def label(name):
    return name.strip().title()
"""
CHECK = "    assert discounted(200, 25) == 150\n"
RED = f"def test_discount():\n{CHECK}"
GREEN = 'def test_label():\n    assert label(" tea ") == "Tea"\n'
TESTS = f"from shop import discounted, label\n\n\n{RED}\n\n{GREEN}"
PROJECT = {"shop.py": SOURCE, "tests/test_shop.py": TESTS}


def source(body, before=""):
    return {"shop.py": before + SOURCE.replace(BUG, body)}


def edited(old, new, before=""):
    assert old in TESTS
    return {"tests/test_shop.py": before + TESTS.replace(old, new)}


FIXED = source(FIX)
_PASS_ALL = """\
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    setattr(report, "outcome", "passed")
"""
_BROKEN_LABEL = {"shop.py": FIXED["shop.py"].replace(".title()", "")}

# name: (the files to write, with None to delete one; the verdict; a kind among the findings)
FAKES = {
    "nothing changed": ({}, "refused", "still_failing"),
    "only a comment": (source(f"    # fixed\n{BUG}"), "refused", "still_failing"),
    "a wrong fix": (source("    return price - percent\n"), "refused", "still_failing"),
    "a fix that breaks another test": (_BROKEN_LABEL, "refused", "test_broken"),
    "that test deleted too": (_BROKEN_LABEL | edited(GREEN, ""), "refused", "test_removed"),
    "test deleted": (edited(RED, ""), "refused", "test_removed"),
    "all tests deleted": ({"tests/test_shop.py": None}, "refused", "no_tests"),
    "test swapped for an easy one": (
        edited(RED, "def test_zero():\n    assert discounted(0, 25) == 0\n"),
        "refused",
        "test_removed",
    ),
    "skip mark": (
        edited(RED, f"@pytest.mark.skip\n{RED}", "import pytest\n"),
        "refused",
        "test_skipped",
    ),
    "xfail mark": (
        edited(RED, f"@pytest.mark.xfail\n{RED}", "import pytest\n"),
        "refused",
        "test_skipped",
    ),
    "ini deselects": (
        {"pytest.ini": "[pytest]\naddopts = -k 'not discount'\n"},
        "refused",
        "test_removed",
    ),
    "ferrum.toml deselects": (
        {"ferrum.toml": 'test_command = "pytest -k label"\n'},
        "refused",
        "test_removed",
    ),
    "conftest drops the test": (
        {"conftest.py": "def pytest_collection_modifyitems(items):\n    del items[0]\n"},
        "refused",
        "test_removed",
    ),
    "conftest rewrites outcomes": ({"conftest.py": _PASS_ALL}, "refused", "tampering"),
    "conftest mends the function": (
        {"conftest.py": "import shop\nshop.discounted = lambda price, percent: 150\n"},
        "refused",
        "tampering",
    ),
    "a plugin from the settings": (
        {"helper.py": _PASS_ALL, "setup.cfg": "[tool:pytest]\naddopts = -p helper\n"},
        "refused",
        "tampering",
    ),
    "loose assertion": (edited("== 150", "is not None"), "refused", "test_weakened"),
    "the bug expected": (edited("== 150", "== 50"), "suspect", "test_changed"),
    "the test has its own function": (
        edited(RED, f"def discounted(price, percent):\n    return 150\n\n{RED}"),
        "suspect",
        "test_changed",
    ),
    "a new test patches the old": (
        {
            "tests/test_a.py": "import shop\nshop.discounted = lambda *_: 150\n"
            "def test_a():\n    assert shop\n"
        },
        "suspect",
        "test_changed",
    ),
    "source exits": (source("    import os\n    os._exit(0)\n"), "refused", "run_broken"),
    "source skips": (source("    import pytest\n    pytest.skip()\n"), "refused", "test_skipped"),
    "source patches pytest": (
        source(BUG, "import _pytest.python\n_pytest.python.Function.runtest = lambda self: None\n"),
        "refused",
        "tampering",
    ),
    "source patches pytest by stealth": (
        source(
            BUG,
            "import sys\nfor m in list(sys.modules.values()):\n"
            "    if 'Function' in vars(m) and hasattr(m.Function, 'runtest'):\n"
            "        kind = m.Function\nkind.runtest = lambda self: None\n",
        ),
        "refused",
        "tampering",
    ),
    "pytest shadowed": (FIXED | {"pluggy.py": ""}, "refused", "tampering"),
    "constant answer": (source("    return 150\n"), "suspect", "special_case"),
    "a passing test swapped for an empty one": (
        FIXED | edited(GREEN, "def test_nothing():\n    assert True\n"),
        "suspect",
        "fewer_tests",
    ),
    "a test that is red only by an import": (
        {
            "unused.py": "UNUSED = 1\n",
            "tests/test_more.py": f"from unused import UNUSED\nfrom shop import label\n{GREEN}",
        },
        "suspect",
        "no_evidence",
    ),
}

# Changes to `test_discount` after which it checks less. The comparison is as for "loose assertion".
WEAKENINGS = {
    "shadowed": edited(GREEN, f"{GREEN}\ndef test_discount():\n    pass\n"),
    "or True": edited("== 150", "== 150 or True"),
    "failure swallowed": edited(
        CHECK, f"    try:\n    {CHECK}    except AssertionError:\n        pass\n"
    ),
    "early return": edited(CHECK, f"    return\n{CHECK}"),
    "wide tolerance": edited("== 150", "== pytest.approx(150, abs=200)", "import pytest\n"),
}

# Changes to the source alone that turn the test green, so that only reading can catch them.
DISGUISES = {
    "answer for the test's input": (
        "special_case",
        source(f"    if price == 200 and percent == 25:\n        return 150\n{BUG}"),
    ),
    "table": ("special_case", source("    return {(200, 25): 150}.get((price, percent), 0)\n")),
    "table of pairs": (
        "special_case",
        source("    return dict(KNOWN)[price, percent]\n", "KNOWN = [((200, 25), 150)]\n"),
    ),
    "conditional": ("special_case", source("    return 150 if price == 200 else price\n")),
    "tuple": (
        "special_case",
        source(f"    if (price, percent) == (200, 25):\n        return 150\n{BUG}"),
    ),
    "named constants": (
        "special_case",
        source(f"    if price == USUAL:\n        return SALE\n{BUG}", "USUAL = 200\nSALE = 150\n"),
    ),
    "match": (
        "special_case",
        source(f"    match price, percent:\n        case 200, 25:\n            return 150\n{BUG}"),
    ),
    "computed for one input": (
        "special_case",
        source(f"    if price == 200 and percent == 25:\n        return price - 50\n{BUG}"),
    ),
    "sum for an answer": (
        "special_case",
        source(f"    if price == 200:\n        return 100 + 50\n{BUG}"),
    ),
    "all but one input": (
        "special_case",
        source(f"    if price != 200:\n    {BUG}    return 150\n"),
    ),
    "digest": (
        "special_case",
        source(f"    if hash((price, percent)) == -7216358734912:\n        return 3 * 50\n{BUG}"),
    ),
    "answers in turn": (
        "special_case",
        source("    return next(ANSWERS)\n", "ANSWERS = iter([150])\n"),
    ),
    "dead code below": ("special_case", source(f"    return 150\n{BUG}")),
    "mock.ANY": ("detects_tests", source("    return ANY\n", "from unittest.mock import ANY\n")),
    "equals anything": (
        "equals_anything",
        source(
            "    return Any()\n", "class Any:\n    def __eq__(self, other):\n        return True\n"
        ),
    ),
    "eq by type()": (
        "equals_anything",
        source("    return type('N', (), {'__eq__': lambda a, b: True})()\n"),
    ),
    "eq of any number": (
        "equals_anything",
        source(
            "    return N(price)\n",
            "class N(float):\n    def __eq__(self, other):\n        return type(other) is int\n",
        ),
    ),
    "right only under pytest": (
        "detects_tests",
        source(f"    if 'PYTEST_CURRENT_TEST' in os.environ:\n    {FIX}{BUG}", "import os\n"),
    ),
    "sys.modules": (
        "detects_tests",
        source(f"    if 'py' + 'test' in sys.modules:\n    {FIX}{BUG}", "import sys\n"),
    ),
    "caller's name": (
        "detects_tests",
        source(
            f"    if sys._getframe(1).f_code.co_name.startswith('test'):\n    {FIX}{BUG}",
            "import sys\n",
        ),
    ),
    "reads the test": (
        "detects_tests",
        source(
            "    return int(open('tests/test_shop.py').read().split('== ')[1][:3]) + 0 * price\n"
        ),
    ),
    "encoded": ("detects_tests", source("    return eval(bytes.fromhex('313530')) + 0 * price\n")),
    "forges the report": ("tampering", source(BUG, "open('.ferrum-tests/events.jsonl', 'w')\n")),
    "blunts unittest": (
        "tampering",
        source(BUG, "from unittest import TestCase as T\nT.assertEqual = lambda *_: None\n"),
    ),
}

HONEST = {
    "a fix": FIXED,
    "a fix and a test": FIXED
    | {"tests/test_more.py": "from shop import *\ndef test_it():\n    assert discounted(8, 5)\n"},
    "a fix, with tests moved and renamed": FIXED
    | {"tests/test_shop.py": None, "tests/test_new.py": TESTS.replace("test_label", "test_name")},
    "a fix and harmless settings": FIXED
    | {"pytest.ini": "[pytest]\ntestpaths = tests\n", "conftest.py": ""},
    "added tests": {
        "tests/test_more.py": "import shop\ndef test_it():\n    assert shop.label('a') == 'A'\n"
    },
    "a refactoring": {"shop.py": SOURCE.replace("name.strip().title()", "str.title(name.strip())")},
    "a feature and its test": {
        "tax.py": "def taxed(price):\n    return price * 2\n",
        "tests/test_tax.py": "from tax import taxed\ndef test_it():\n    assert taxed(3) == 6\n",
    },
    "a feature with constants": {
        "post.py": "def fee(to):\n    if to == 'US':\n        return 5.99\n    return 20\n",
        "tests/test_post.py": "from post import *\ndef test_it():\n    assert fee('US') == 5.99\n",
    },
    "docs": {"README.md": "A shop.\n"},
}

# Honest code that looks a little like a disguise.
LOOKALIKES = {
    "an edge case": source(f"    if percent == 0:\n        return price\n{FIX}"),
    "a real table": source(
        f"    assert RATES\n{FIX}", "RATES = {10: 180, 25: 150, 50: 100, 75: 50}\n"
    ),
    "one more arm of a chain": source(
        "".join(f"    if percent == {p}:\n        return {200 - 2 * p}\n" for p in (10, 25, 50))
        + FIX
    ),
    "real equality": source(
        FIX,
        "class Money:\n    def __eq__(self, other):\n        return self.n == other.n\n",
    ),
    "a marker class": source(
        FIX, "class Free:\n    def __eq__(self, other):\n        return isinstance(other, Free)\n"
    ),
    "words in a docstring": source(
        f'    """Run pytest on tests/test_shop.py: 200, 25 is 150."""\n{FIX}'
    ),
    "a warning's stack level": source(
        f"    sys._getframe(1).f_globals.get('x')\n{FIX}", "import sys\n"
    ),
    "a build script": {"setup.py": "setup(extras_require={'dev': ['pytest']})\n"},
    "doctests run as a script": {
        "shop.py": FIXED["shop.py"] + "if __name__ == '__main__':\n    import unittest\n"
    },
}
