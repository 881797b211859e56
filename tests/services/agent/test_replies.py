import pytest

from ferrum.services.agent.executors.steps.briefing import SourceFile
from ferrum.services.agent.executors.steps.replies import UnusableReplyError, edits

SHAPES = '''\
"""Shapes."""

import os

SIDES = 4


@cache
def area(side):
    """The area."""
    return side  # wrong


class Box:
    def width(self):
        return 1

    def height(self):
        return 2


if __name__ == "__main__":
    print(area(2))
'''


def edited(code, text=SHAPES):
    return edits(f"Sure:\n```python\n{code}\n```\nDone.", [SourceFile("shapes.py", text)])[
        "shapes.py"
    ]


def test_a_function_is_replaced_and_keeps_its_docstring_and_decorator():
    assert edited("def area(side):\n    return side**2") == SHAPES.replace(
        "side  # wrong", "side**2"
    )


def test_examples_tests_and_stubs_in_a_reply_are_left_out():
    code = (
        "from shapes import area\nimport pytest\n\ndef area(side):\n    return side**2\n\n"
        "def width(self): ...\n\ndef test_area():\n    pytest.fail()\n"
        "result = area(2)\nprint(result)"
    )
    assert edited(code) == SHAPES.replace("side  # wrong", "side**2")


def test_new_imports_constants_and_helpers_go_where_they_work():
    code = (
        "import math\nUNIT = 1\n\ndef area(side):\n    return square(side)\n\n"
        "def square(x):\n    return math.pow(x, 2) * UNIT"
    )
    text = edited(code)
    assert "import os\nimport math\n\nUNIT = 1\n" in text
    assert text.index("def square") < text.index("__main__")


@pytest.mark.parametrize(
    "code",
    [
        "def width(self):\n    return 3",
        "    def width(self):\n        return 3",
        "class Box:\n    def width(self):\n        return 3",
        "class Box:\n  def width(self):\n      return 3\n  def height(self):\n      ...",
    ],
)
def test_a_method_is_replaced_however_much_of_its_class_is_shown(code):
    assert edited(code) == SHAPES.replace("return 1", "return 3")


def test_a_constant_is_replaced():
    assert edited("SIDES = 5") == SHAPES.replace("SIDES = 4", "SIDES = 5")


def test_a_missing_import_alone_is_a_fix():
    assert "import os\nfrom functools import cache\n" in edited("from functools import cache")


def test_each_definition_goes_to_the_file_that_has_it():
    files = [
        SourceFile("a.py", "def a():\n    return 0\n"),
        SourceFile("b.py", "def b():\n    return 0\n"),
    ]
    assert edits("```\ndef b():\n    return 2\ndef a():\n    return 1\n```", files) == {
        "a.py": "def a():\n    return 1\n",
        "b.py": "def b():\n    return 2\n",
    }


def test_other_files_and_broken_python_are_replaced_whole():
    files = [SourceFile("src/a.js", "old\n"), SourceFile("b.py", "def b(:\n")]
    reply = "**a.js**\n```js\nnew\n```\n\n`b.py`:\n\n```python\ndef b():\n    pass\n```"
    assert edits(reply, files) == {"src/a.js": "new\n", "b.py": "def b():\n    pass\n"}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("I can't help with that.", "no complete code block"),
        ("```python\ndef area(side):\n    return", "no complete code block"),
        ("```python\ndef area(side:\n```", "isn't valid Python"),
        ("```python\ndef area( side ):\n    return (side)\n```", "changed nothing"),
        ("conftest.py:\n```python\ndef area(side):\n    return 1\n```", "changed nothing"),
    ],
)
def test_a_reply_that_changes_nothing_says_why(reply, message):
    with pytest.raises(UnusableReplyError, match=message):
        edits(reply, [SourceFile("shapes.py", SHAPES)])


def test_a_long_file_is_shown_as_an_outline_round_what_matters():
    shown = SourceFile("shapes.py", SHAPES, focus=["height"], whole=False).shown()
    assert "def area(side):\n    ...\n" in shown
    assert "def width(self):\n        ...\n" in shown
    assert "def height(self):\n        return 2\n" in shown


TWINS = (
    "class Circle:\n    def area(self):\n        return 1\n\n\n"
    "class Square:\n    def area(self):\n        return 2\n"
)
AREA = "```\ndef area(self):\n    return 3\n```"


def test_a_bare_method_goes_to_the_class_that_the_task_names_and_is_never_guessed():
    files = [SourceFile("a.py", TWINS)]
    assert edits(AREA, files, ["Circle"]) == {"a.py": TWINS.replace("return 1", "return 3")}
    new = edits(AREA.replace("area", "side"), files, ["Square"])
    assert new == {"a.py": TWINS + "\n    def side(self):\n        return 3\n"}
    for words in ([], ["Circle", "Square"]):
        with pytest.raises(UnusableReplyError, match="put it in its class"):
            edits(AREA, files, words)


PROPERTY = """\
class Box:
    @property
    def size(self):
        return 1

    @size.setter
    def size(self, value):
        self.x = value
"""


@pytest.mark.parametrize(
    "code",
    [
        "def size(self):\n    return 2",
        "@property\ndef size(self):\n    return 2",
        PROPERTY.replace("return 1", "return 2"),
    ],
)
def test_a_getter_replaces_the_getter_alone(code):
    assert edited(code, PROPERTY) == PROPERTY.replace("return 1", "return 2")


def test_a_class_gets_new_bases_and_decorators():
    text = edited("@final\nclass Box(Base):\n    pass")
    assert text == SHAPES.replace("class Box:", "@final\nclass Box(Base):")


def test_a_definition_under_a_condition_is_replaced_where_it_is():
    old = "try:\n    import fast\nexcept ImportError:\n    def f():\n        return 1\n"
    assert edited("def f():\n    return 2", old) == old.replace("return 1", "return 2")


def test_tabs_stay_tabs_and_a_doctest_stays_as_it_was():
    old = 'def f():\n\t""">>> f()\n\t2"""\n\treturn 1\n'
    assert edited('def f():\n    """>>> 1"""\n    return 2', old) == old.replace(
        "return 1", "return 2"
    )


def test_a_package_can_export_a_name():
    files = [SourceFile("pkg/__init__.py", "from .core import one\n")]
    (text,) = edits("```\nfrom .core import one, two\n```", files).values()
    assert text == "from .core import one\nfrom .core import two\n"


def test_prose_about_other_files_and_a_quote_of_the_old_code_do_no_harm():
    reply = (
        "The test in `tests/test_a.py` fails, so:\n```\ndef area(side):\n    return side**2\n```\n"
        "It used to be:\n```\ndef area(side):\n    return side\n```"
    )
    (text,) = edits(reply, [SourceFile("shapes.py", SHAPES)]).values()
    assert text == SHAPES.replace("side  # wrong", "side**2")


def test_a_part_of_a_file_never_replaces_the_whole():
    with pytest.raises(UnusableReplyError, match="`first` is missing"):
        edited("def add():\n    return 2", "def first(:\n    pass\ndef add():\n    return 1\n")


@pytest.mark.parametrize("end", ["\n``", "```", "\n```\r\n"])
def test_a_last_fence_that_is_a_little_off_still_closes_its_block(end):
    (text,) = edits(
        f"```\ndef f():\n    return 2{end}", [SourceFile("a.py", "def f(): pass\n")]
    ).values()
    assert text == "def f():\n    return 2\n"
