from pantry import missing, scale


def test_twice_the_guests_need_twice_the_flour():
    assert scale({"flour": 250}, serves=2, guests=4) == {"flour": 500}


def test_what_is_short_is_missing():
    assert missing({"flour": 250, "milk": 100}, {"flour": 300, "milk": 50}) == ["milk"]
