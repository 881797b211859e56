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


def on(settings, name, work, version=None):
    """Does `work` on the store in that format, or else in the latest."""
    with closing(Database(settings, name, migrations_of(name)[:version])) as database:
        return database.write_blocking(work)


@pytest.mark.parametrize(("name", "version"), EVERY_FORMAT)
def test_a_stored_format_opens_whole(settings, tmp_path, name, version):
    load(settings, name, version)
    columns, stored = on(settings, name, rows, version)
    assert any(stored.values())
    (_, opened), migrated = on(settings, name, lambda new: (rows(new, columns), shape(new)))
    assert opened == stored
    # A migration that has been edited, and not appended, shows here.
    assert migrated == on(replace(settings, home=tmp_path / "new"), name, shape)


# test_commands.py takes the latest formats to PostgreSQL.
EARLIER = [(name, version) for name, version in EVERY_FORMAT if version < len(migrations_of(name))]


@pytest.mark.long
@pytest.mark.parametrize(("name", "version"), EARLIER)
def test_an_earlier_format_opens_whole_on_postgresql(settings, postgres, name, version):
    remote = replace(settings, database_url=postgres())

    def copy(old):
        on(remote, name, lambda new: copy_store(old, new), version)
        return rows(old)

    load(settings, name, version)
    columns, stored = on(settings, name, copy, version)
    assert on(remote, name, lambda new: rows(new, columns))[1] == stored
