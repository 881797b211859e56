import pytest

from ferrum.console import figures


def test_a_page_past_the_end_of_a_diff_is_its_first():
    assert figures.diff(b"@@\n+x\n", 99_999).lines == [("hunk", "@@"), ("added", "+x")]


def test_what_has_no_width_is_spelt_out():
    assert figures.visible("a\u202eb\U000e0041\r\n\té") == "a\\u202eb\\U000e0041\n\té"


@pytest.mark.parametrize(
    ("line", "count"),
    [(b"+short\n", 2000), (b"+" + b"x" * 999_999 + b"\n", 4)],
    ids=["many", "long"],
)
def test_a_huge_diff_comes_in_pages(line, count):
    page = figures.diff(b"diff --git a/x b/x\n@@ -0,0 +1 @@\n" + line * count, 0)
    assert (len(page.lines), page.next, page.lines[-1][0]) == (1500, 1500, "added")
    assert max(len(text) for _, text in page.lines) <= 2000


def test_a_diff_shows_what_would_be_invisible():
    patch = "diff --git a/x b/x\n--- a/x\n@@ -1 +1 @@\n--- was\n+a\u202eb\n".encode()
    assert figures.diff(patch, 0).lines[2:] == [("removed", "--- was"), ("added", "+a\\u202eb")]
