import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.core.text import Text
from ferrum.services.knowledge.chunks import cut, numbered
from ferrum.services.knowledge.formats.code import code
from ferrum.services.knowledge.formats.html import html
from ferrum.services.knowledge.formats.markup import markdown, underlined
from tests.services.knowledge.support import filler

TEXT = filler(18)
BODY = "        total = total + one\n" * 30


def places(sections):
    return [(chunk.heading, chunk.first_line, chunk.last_line) for chunk in cut(sections)]


def test_markdown_follows_its_headings_and_not_their_lookalikes():
    text = (
        f"---\ntitle: x\n---\n# Book\n## One\n{TEXT}\n```sh\n# comment\n```\n\nTwo\n---\n{TEXT}\n"
    )
    assert places(markdown(text)) == [("", 1, 3), ("Book > One", 4, 9), ("Book > Two", 11, 13)]


def test_restructured_text_ranks_titles_by_their_first_use():
    text = f"====\nBook\n====\n\n{TEXT}\n\nOne\n===\n\n{TEXT}\n\n----\n\nEnd.\n"
    assert places(underlined(text)) == [("Book", 1, 5), ("Book > One", 7, 14)]


def test_html_keeps_what_a_reader_sees():
    page = (
        f"<nav>Menu</nav><style>p {{}}</style>\n<h1>Book\n  <i>on</i>e</h1><p>{TEXT}</p>\n"
        f"<h2>Code</h2><pre>if a:\n    b &lt; c</pre><table><tr><td>x<td>y</table><p>{TEXT}"
    )
    first, second = cut(html(Text(page)))
    assert (first.text, first.first_line) == (f"Book one\n\n{TEXT}", 2)
    assert second.heading == "Book one > Code"
    assert second.text.startswith("Code\n\nif a:\n    b < c\n\nx y\n")


def test_a_short_file_stays_whole():
    assert places(markdown("# A\none\n# B\ntwo\n")) == [("A", 1, 4)]
    assert places(code("def a():\n    pass\n\ndef b():\n    pass\n")) == [("", 1, 5)]


@pytest.mark.parametrize(
    "opening",
    [
        "async def NAME(a):",
        "export default function NAME(a) {",
        "const NAME = async (a) => {",
        "func (s *Server) NAME(a int) error {",
        "pub(crate) fn NAME<T>(a: T) {",
        "static const char *NAME(int a)\n{",
        "public List<String> NAME(int a) throws IOException {",
    ],
)
def test_code_is_cut_at_definitions_which_keep_their_comments(opening):
    parts = [f"// About {name}.\n{opening.replace('NAME', name)}\n{BODY}}}" for name in "fg"]
    chunks = cut(code("\n\n".join(parts)))
    assert [(chunk.heading, chunk.text) for chunk in chunks] == list(zip("fg", parts, strict=True))


def test_a_long_class_is_cut_at_its_methods():
    text = (
        f"class A:\n    x = 1\n\n    def f(self):\n{BODY}\n    @property\n    def g(self):\n{BODY}"
    )
    assert places(code(text)) == [("A", 1, 2), ("A > f", 4, 34), ("A > g", 36, 67)]


PARTS = [
    "\n",
    "\r\n",
    "\n\n",
    "\f",
    "# A\n",
    "===\n",
    "def f():\n",
    "  ",
    TEXT,
    "x" * 900,
    "漢" * 300,
]


@pytest.mark.parametrize("reader", [markdown, underlined, code])
@given(text=st.lists(st.sampled_from(PARTS), max_size=20).map("".join))
def test_chunks_are_small_lose_nothing_and_stand_on_their_lines(reader, text):
    chunks, lines = list(cut(reader(text))), [line.text for line in numbered(text)]
    assert "".join("".join(chunk.text for chunk in chunks).split()) == "".join(text.split())
    for chunk in chunks:
        cited = lines[chunk.first_line - 1 : chunk.last_line]
        assert chunk.text in "\n".join(cited)
        assert chunk.text.count("\n") == len(cited) - 1
        assert len(chunk.text) < 2100
        assert chunk.text.count("漢") <= 250
