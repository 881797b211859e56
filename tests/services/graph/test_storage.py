import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import pytest
from sqlalchemy import func, select, text

from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    PreconditionError,
    UnavailableError,
)
from ferrum.core.settings import Settings
from ferrum.services.graph.elements import Direction
from ferrum.services.graph.storage import Store
from ferrum.services.graph.storage.session import Session
from ferrum.services.graph.storage.statements import PAGE


@pytest.fixture(scope="module", params=["memory", "sqlite", "postgres"])
def open_store(request, tmp_path_factory):
    """Opens one database again and again, as processes would. In memory there is one store."""
    environ = {"FERRUM_HOME": str(tmp_path_factory.mktemp("data"))}
    if request.param == "postgres":
        environ["FERRUM_DATABASE_URL"] = request.getfixturevalue("postgres")()
    stores = []

    def open_store():
        if request.param != "memory":
            stores.append(Store.open(Settings.load(environ)))
        elif not stores:
            stores.append(Store.in_memory())
        return stores[-1]

    yield open_store
    for store in stores:
        store.close()


@pytest.fixture(scope="module")
def store(open_store):
    return open_store()


@pytest.fixture
def name(request):
    return request.node.name[:150]


@pytest.fixture
def rows_read(monkeypatch):
    sizes, rows = [], Session.rows

    def counted(*arguments):
        sizes.append(len(found := rows(*arguments)))
        return found

    monkeypatch.setattr(Session, "rows", counted)
    return sizes


def ids(nodes):
    return [node.id for node in nodes]


SCALARS = [
    *(True, False, 0, -1, 2**53 + 1, 2**63 - 1, -(2**63)),
    *(-0.0, 1.0, 0.1 + 0.2, 1e22, 5e-324, 1.7976931348623157e308, math.nan, math.inf, -math.inf),
    *("", "1", "NaN", "a\0😀", "'\"\\u0000\\", "\r\n\t\x1f\x7f\x85\u2028\ufeff\uffff", "e\u0301"),
]


def test_a_value_comes_back_exactly_and_is_found_by_the_index(store, name):
    properties = {f"p{n}": value for n, value in enumerate([*SCALARS, [], SCALARS])}
    with store.writing(name) as editor:
        node = editor.create_node(["Ünï"], {**properties, "absent": None})
        edge = editor.create_edge(node, "T", node, properties)
    with store.reading(name) as view:
        assert repr(view.node(node.id).properties) == repr(properties)
        assert repr(view.edge(edge.id).properties) == repr(properties)
        for key, value in properties.items():
            assert ids(view.candidates(["Ünï"], {key: value})) == [node.id]


@pytest.mark.parametrize(
    ("labels", "properties", "error", "words"),
    [
        ([], {"p": {"a": 1}}, InvalidArgumentError, "'p' can't be a map"),
        ([], {"p": [[1]]}, InvalidArgumentError, "a list with a list"),
        ([], {"p": [None]}, InvalidArgumentError, "a list with a null"),
        ([], {"p": b"x"}, InvalidArgumentError, "type bytes"),
        ([], {"p": 2**63}, InvalidArgumentError, "beyond 64 bits"),
        ([], {"p": "\ud800"}, InvalidArgumentError, "lone surrogate"),
        ([], {1: 1}, InvalidArgumentError, "name must be text"),
        ([], {"p": "é" * 600_000}, LimitExceededError, "1 MiB"),
        ([], {"p": ["x" * 500_000] * 500_000}, LimitExceededError, "1 MiB"),
        ([], {str(n): n for n in range(1001)}, LimitExceededError, "1000 properties"),
        (["a\0"], {}, InvalidArgumentError, "NUL"),
        ([""], {}, InvalidArgumentError, "isn't empty"),
        (["x" * 201], {}, LimitExceededError, "200 characters"),
        ([str(n) for n in range(65)], {}, LimitExceededError, "64 labels"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_changes_nothing(labels, properties, error, words):
    with closing(Store.in_memory()) as store, store.writing("g") as editor:
        node = editor.create_node(["A"], {"p": 1})
        with pytest.raises(error, match=words):
            editor.create_node(labels, properties)
        with pytest.raises(error, match=words):
            editor.update_node(node, labels, properties)
        assert list(editor.candidates([], {})) == [node]


def test_the_index_follows_changes_and_takes_one_for_one_point_zero(store, name):
    with store.writing(name) as editor:
        one, true, listed = (editor.create_node(["A"], {"v": v}) for v in (1, True, [0, 2.0]))
        assert ids(editor.candidates([], {"v": 1.0})) == [one.id]
        assert ids(editor.candidates([], {"v": [-0.0, 2]})) == [listed.id]
        editor.update_node(one, ["B"], {"v": 2})
        editor.delete_node(listed)
        assert ids(editor.candidates([], {"v": 1})) == []
        assert list(editor.candidates(["B"], {"v": 2})) == [one]
        assert ids(editor.candidates(["A"], {})) == [true.id]
        assert editor.counts("label") == {"A": 1, "B": 1}
    with store.writing(name) as editor:
        assert editor.create_node([], {}).id > listed.id


def test_the_rarest_of_several_terms_is_the_one_read(store, name, rows_read):
    with store.writing(name) as editor:
        for n in range(5 * PAGE):
            labels = ["Step", "Rare"] if n % 30 == 0 else ["Step"]
            editor.create_node(labels, {"status": "open", "key": n, "tenth": n % 10})
    for labels, equal, found in [
        (["Step"], {"status": "open", "key": 300}, 1),
        (["Step", "Rare"], {"status": "open"}, 11),
        (["Step"], {"status": "open", "tenth": 3}, 32),
    ]:
        rows_read.clear()
        with store.reading(name) as view:
            assert len(list(view.candidates(labels, equal))) == found
        assert sum(rows_read) < PAGE
    with store.reading(name) as view:
        nodes = view.candidates(["Step"], {"status": "open"})
        assert [node.properties["key"] for node in nodes] == list(range(5 * PAGE))


def test_hops_give_each_edge_once_a_page_at_a_time(store, name, rows_read):
    with store.writing(name) as editor:
        hub, other = editor.create_node([], {}), editor.create_node([], {}, managed=True)
        out = [editor.create_edge(hub, "aBc"[n % 3], other, {"n": n}) for n in range(4 * PAGE)]
        into = [editor.create_edge(other, "a", hub, {}, managed=True) for _ in range(PAGE + 1)]
        loop = editor.create_edge(hub, "a", hub, {})
    with store.reading(name) as view:

        def edges(*arguments):
            return sorted((edge for edge, _ in view.hops(hub.id, *arguments)), key=lambda e: e.id)

        assert edges(Direction.OUT) == [*out, loop]
        assert edges(Direction.IN, ["a"]) == [*into, loop]
        assert edges(Direction.BOTH) == [*out, *into, loop]
        assert edges(Direction.BOTH, ["B", "c", "B", "\0", ""]) == [e for e in out if e.type != "a"]
        rows_read.clear()
        assert [far for _, far in islice(view.hops(hub.id, Direction.BOTH), 2)] == [other, other]
        assert rows_read == [PAGE]


def test_named_graphs_share_a_transaction_and_nothing_else(store, name):
    with store.writing(name) as editor:
        node = editor.create_node(["A"], {"k": 1})
        edge = editor.create_edge(node, "T", node, {})
        other = editor.on("elsewhere")
        assert (other.node(node.id), other.edge(edge.id), other.node(2**70)) == (None, None, None)
        assert [*other.candidates(["A"], {}), *other.hops(node.id, Direction.BOTH)] == []
        nodes = other.transaction.tables["nodes"]
        assert other.transaction.sql.scalar(select(func.count()).where(nodes.c.graph == name)) == 1
        assert name in other.graphs()
        assert "elsewhere" not in other.graphs()


def test_an_error_undoes_a_transaction_or_a_savepoint(store, name):
    def fail(editor, block):
        with block:
            editor.create_node(["Lost"], {})
            raise KeyError

    with pytest.raises(KeyError):
        fail(editor := store.writing(name), editor)
    with store.writing(name) as editor:
        kept = editor.create_node(["Kept"], {})
        with pytest.raises(KeyError):
            fail(editor, editor.savepoint())
    with store.reading(name) as view:
        assert list(view.candidates([], {})) == [kept]
        assert view.counts("label") == {"Kept": 1}


def test_a_snapshot_stays_as_it_began_and_blocks_no_writer(store, name):
    with store.reading(name) as empty:
        with store.writing(name) as editor:
            node = editor.create_node([], {"v": 1})
        with store.reading(name) as first, store.writing(name, lasting=True) as editor:
            editor.update_node(node, [], {"v": 2})
            with store.reading(name) as during:
                assert during.node(node.id).properties == {"v": 1}
            assert first.node(node.id).properties == {"v": 1}
        assert empty.node(node.id) is None
    with store.reading(name) as view:
        assert view.node(node.id).properties == {"v": 2}
    with pytest.raises(PreconditionError, match="isn't open"):
        view.node(node.id)


def test_writers_take_turns_while_readers_see_whole_transactions(store, open_store, name):
    with store.writing(name) as editor:
        pair = ids(editor.create_node([], {"n": 0}) for _ in range(2))
    start = threading.Barrier(4)

    def count(store):
        start.wait(30)
        for _ in range(10):
            with store.writing(name) as editor:
                for node in map(editor.node, pair):
                    editor.update_node(node, [], {"n": node.properties["n"] + 1})
            with store.reading(name) as view:
                assert view.node(pair[0]).properties == view.node(pair[1]).properties

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, [store, open_store()] * 2))
    with store.reading(name) as view:
        assert view.node(pair[0]).properties == {"n": 40}


def test_a_write_inside_a_write_is_refused_at_once(store, name):
    with store.writing(name), pytest.raises(PreconditionError, match="wait forever"):
        store.writing(name).__enter__()


def test_a_failure_of_the_database_is_named_and_the_store_goes_on(store, name):
    with pytest.raises(UnavailableError, match="nowhere"), store.writing(name) as editor:
        editor.transaction.sql.execute(text("SELECT * FROM nowhere"))
    with store.writing(name) as editor:
        assert editor.node(editor.create_node([], {}).id)


def test_nothing_is_kept_of_a_transaction_that_goes_on_after_the_disk_was_full(tmp_path):
    def fill(store):
        with store.writing("g") as editor:
            editor.create_node([], {})
            editor.transaction.sql.exec_driver_sql("PRAGMA max_page_count = 100")
            with pytest.raises(UnavailableError, match="full"), editor.savepoint():
                editor.create_node([], {"p": "x" * 900_000})
            with editor.savepoint():
                editor.create_node([], {})

    with closing(Store.on_file(tmp_path / "g")) as store:
        with pytest.raises(PreconditionError, match="database failed"):
            fill(store)
        with store.writing("g") as editor:
            assert list(editor.candidates([], {})) == []


def test_no_write_is_made_once_a_newer_ferrum_has_migrated_the_data(stored_settings):
    with closing(Store.open(stored_settings)) as store, closing(Store.open(stored_settings)) as new:
        with store.writing("g") as editor:
            node = editor.create_node([], {})
        with new.writing("g") as editor:
            editor.transaction.sql.execute(text("INSERT INTO schema_versions VALUES (999)"))

        # Each refusal must give up its turn, or the next would wait for it.
        for refused in (store, store, new):
            with pytest.raises(PreconditionError, match="upgrade Ferrum"):
                refused.writing("g").__enter__()
        with store.reading("g") as view:
            assert view.node(node.id) == node


def test_connections_that_postgres_dropped_are_replaced(environ, postgres):
    settings = Settings.load({**environ, "FERRUM_DATABASE_URL": postgres()})
    with closing(Store.open(settings)) as store, closing(Store.open(settings)) as other:
        with store.writing("g") as editor:
            node = editor.create_node([], {})
            process = editor.transaction.sql.scalar(select(func.pg_backend_pid()))
        with other.writing("g") as editor:
            assert editor.transaction.sql.scalar(select(func.pg_terminate_backend(process, 30_000)))
        with store.reading("g") as view:
            assert view.node(node.id) == node
