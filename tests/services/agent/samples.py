"""A small project with one bug."""

from pathlib import Path

from ferrum.client import to_json

CALC = '''\
def add(a, b):
    """The sum of two numbers."""
    return a - b


def double(a):
    return 2 * a
'''
PROJECT = {
    "calc.py": CALC,
    "tests/test_add.py": "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n",
    "tests/test_double.py": "from calc import double\ndef test_it():\n    assert double(2) == 4\n",
    "TASKS.md": "- [ ] Fix `add`\n  test: tests/test_add.py\n",
}
FIX = "def add(a, b):\n    return a + b"
WRONG_FIX = "def add(a, b):\n    return a * b"
SHOUT = "def shout(text):\n    return text.upper()"
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest"
MEND = "sed -i 's/a - b/a + b/' calc.py"
TWO_BUGS = PROJECT | {
    "words.py": "def shout(text):\n    return text.lower()\n",
    "tests/test_words.py": "import words\ndef test_shout():\n    assert words.shout('a') == 'A'\n",
    "TASKS.md": PROJECT["TASKS.md"] + "- [ ] Fix `shout`\n  test: tests/test_words.py\n",
}
MEND_EITHER = f"if head -1 | grep -q add; then {MEND}; else sed -i s/lower/upper/ words.py; fi"


def _case(module, function, arguments, expected):
    return (
        f"import unittest\nimport {module}\nclass Test(unittest.TestCase):\n"
        f"    def test_{function}(self):\n"
        f"        self.assertEqual({module}.{function}({arguments}), {expected})\n"
    )


# The same for unittest, whose runs take half the time, where the framework has no part.
QUICK = PROJECT | {
    "ferrum.toml": 'test_command = "python -m unittest"\n',
    "tests/test_add.py": _case("calc", "add", "2, 3", "5"),
    "tests/test_double.py": _case("calc", "double", "2", "4"),
}
QUICK_TWO_BUGS = QUICK | {
    "words.py": TWO_BUGS["words.py"],
    "tests/test_words.py": _case("words", "shout", "'a'", "'A'"),
    "TASKS.md": TWO_BUGS["TASKS.md"],
}


def statuses(run):
    return [task["status"] for task in to_json(run)["tasks"]]


def is_sleeping(seconds):
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if file.read_bytes().startswith(f"sleep\0{seconds}".encode()):
                return True
        except OSError:
            continue
    return False
