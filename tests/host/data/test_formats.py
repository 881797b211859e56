"""What any version has stored opens, whole."""

from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import select

from ferrum.core.database import Database
from ferrum.host.data.copying import copy_store
from ferrum.host.data.stores import migrations_of
from tests.host.data.formats import EVERY_FORMAT, load


def rows(transaction, columns=None):
    tables = transaction.tables
    columns = columns or {
        name: t.c.keys() for name, t in tables.items() if name != "schema_versions"
    }
    found = {n: transaction.sql.execute(select(tables[n].c[*some])) for n, some in columns.items()}
    return columns, {name: sorted(map(repr, result)) for name, result in found.items()}


def shape(transaction):
    return {
        name: (
            [(c.name, str(c.type), c.nullable) for c in t.c],
            {index.name for index in t.indexes},
        )
        for name, t in transaction.tables.items()
    }


@pytest.mark.parametrize(("name", "version"), EVERY_FORMAT)
def test_a_stored_format_opens_whole(settings, postgres, tmp_path, name, version):
    def on(settings, work, migrations=()):
        with closing(Database(settings, name, migrations or migrations_of(name))) as database:
            return database.write_blocking(work)

    load(settings, name, version)
    then, remote = migrations_of(name)[:version], replace(settings, database_url=postgres())
    columns, stored = on(settings, rows, then)
    on(settings, lambda old: on(remote, lambda new: copy_store(old, new), then), then)

    assert any(stored.values())
    for place in (settings, remote):
        assert on(place, lambda transaction: rows(transaction, columns))[1] == stored
    # A migration that has been edited, and not appended, shows here.
    assert on(settings, shape) == on(replace(settings, home=tmp_path / "new"), shape)
