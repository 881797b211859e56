import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.cli.setup import jsonc, toml
from ferrum.cli.setup.document import Document
from ferrum.cli.setup.files import Change, TextFile
from ferrum.client.errors import UnavailableError

GAPS = st.lists(
    st.sampled_from([" ", "\n", "\n\t", '// a "line", } /*\n', '/* a "block", } // */']), max_size=2
).map("".join)
WORDS = st.text(alphabet='ab"\\/*,}é\n', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@st.composite
def commented_objects(draw):
    data = draw(st.dictionaries(WORDS, VALUES, max_size=3))
    members = [
        "".join(draw(GAPS) + part for part in (json.dumps(key), "")) + f":{json.dumps(value)}"
        for key, value in data.items()
    ]
    body = ",".join(member + draw(GAPS) for member in members)
    comma = "," if data and draw(st.booleans()) else ""
    return data, f"{draw(GAPS)}{{{body}{comma}{draw(GAPS)}}}{draw(GAPS)}"


@given(commented_objects(), VALUES)
def test_a_member_comes_and_goes_and_every_comment_stays(document, value):
    data, text = document
    assert jsonc.loads(text) == data
    added = jsonc.put(text, ("new",), value)
    assert jsonc.loads(added) == data | {"new": value}
    removed = jsonc.remove(added, ("new",))
    assert jsonc.loads(removed) == data
    assert "".join(removed.split()) == "".join(text.split())


@given(commented_objects())
def test_any_member_can_be_removed_or_replaced(document):
    data, text = document
    for key in data:
        assert jsonc.loads(jsonc.remove(text, (key,))) == {k: data[k] for k in data if k != key}
        assert jsonc.loads(jsonc.put(text, (key,), {"a": 1})) == data | {key: {"a": 1}}


def test_a_key_that_occurs_twice_goes_both_times():
    assert jsonc.loads(jsonc.remove('{"a": 1, "b": 2, "a": 3}', ("a",))) == {"b": 2}


@pytest.mark.parametrize("text", ["{,}", '{"a": [,]}', '{"a": 1,,}', "{} /* open", '"\\' * 200_000])
def test_what_no_client_reads_is_refused(text):
    with pytest.raises(ValueError, match="line 1"):
        jsonc.loads(text)


@pytest.mark.parametrize(
    "text",
    [
        'servers = { other = { command = "x" } } # inline\n',
        'servers.other.command = "x" # dotted\nmodel = "m"\n',
        '[servers]\nother = { command = "x" } # in a table\n',
        '[servers.a]\nx = 1\n\n# about b\n[b]\ny = """\n[servers.new]\n"""\n\n[servers.c]\nx = 2\n',
    ],
)
def test_a_table_comes_and_goes_in_each_layout_of_toml(tmp_path, text):
    file = tmp_path / "config.toml"
    file.write_text(text)
    original = tomllib.loads(text)
    entries = [{"args": ["a"], "env": {"A": "1"}}, {"args": ["b", "a"], "env": {"B": "2"}, "n": 1}]
    for servers in [*(original["servers"] | {"new": e} for e in entries), original["servers"]]:
        file.write_text(Document(file, is_toml=True).text_for(original | {"servers": servers}))
        assert tomllib.loads(file.read_text())["servers"] == servers
    assert "".join(file.read_text().split()) == "".join(text.split())


def test_the_comment_above_the_next_table_outlives_a_removed_one():
    text = "[s.a]\nx = 1\n\n[s.b]\nx = 2\n\n[s.b.env]\ny = 3\n\n# about c\n[c]\nz = 4\n"
    assert toml.remove(text, ("s", "b")) == "[s.a]\nx = 1\n\n# about c\n[c]\nz = 4\n"


@pytest.mark.parametrize("rest", ["\n# about c\n[c]\nz = 4\n", "\n# [s.old]\n# z = 4\n"])
def test_a_new_key_goes_above_the_comments_that_follow_its_table(rest):
    """Below them, it would make them the table's own, and they would go with it."""
    assert toml.put(f"[s.b]\nx = 1\n{rest}", ("s", "b", "y"), 2) == f"[s.b]\nx = 1\ny = 2\n{rest}"


def test_a_file_that_changed_since_it_was_read_is_left_alone(tmp_path):
    file = tmp_path / "a.json"
    file.write_text("{}")
    change = Change(TextFile.read(file), "ours", backups=tmp_path)
    file.write_text("theirs")
    with pytest.raises(UnavailableError, match="run the command again"):
        change.apply()
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("a.json", "theirs")]
