"""A small project with one bug."""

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
MEND = "sed -i 's/a - b/a + b/' calc.py"
TWO_BUGS = PROJECT | {
    "words.py": "def shout(text):\n    return text.lower()\n",
    "tests/test_words.py": "import words\ndef test_shout():\n    assert words.shout('a') == 'A'\n",
    "TASKS.md": PROJECT["TASKS.md"] + "- [ ] Fix `shout`\n  test: tests/test_words.py\n",
}
MEND_EITHER = f"if head -1 | grep -q add; then {MEND}; else sed -i s/lower/upper/ words.py; fi"


def statuses(run):
    return [task["status"] for task in to_json(run)["tasks"]]
