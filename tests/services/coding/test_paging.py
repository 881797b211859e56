from hypothesis import given
from hypothesis import strategies as st

from ferrum.services.coding.paging import count_lines, page_of_items, page_of_text


@given(st.lists(st.text("ab\n\r日", max_size=12)), st.integers(1, 4), st.integers(3, 20))
def test_pages_of_text_join_up_however_it_arrives(pieces, limit, size):
    texts, offset, column = [], 1, 1
    while offset:
        page = page_of_text(pieces, offset=offset, column=column, limit=limit, size=size)
        assert len(page.text.encode()) <= size
        assert count_lines([page.text]) <= limit
        texts.append(page.text)
        offset, column = page.next_offset, page.next_column or 1
    assert "".join(texts) == "".join(pieces)


def test_an_item_larger_than_a_page_gets_a_page_of_its_own():
    assert page_of_items(["long", "b"], offset=1, limit=9, size=2, weigh=len) == (["long"], 2)
    assert page_of_items(["long", "b"], offset=2, limit=9, size=2, weigh=len) == (["b"], None)
