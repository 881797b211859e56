from ferrum.console import figures


def test_a_page_past_the_end_of_a_diff_is_its_first():
    assert figures.diff(b"@@\n+x\n", 99_999).lines == [("hunk", "@@"), ("added", "+x")]


def test_what_has_no_width_is_spelt_out():
    assert figures.visible("a\u202eb\U000e0041\r\n\té") == "a\\u202eb\\U000e0041\n\té"
