import asyncio
import sqlite3
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest
from sqlalchemy import select, text

from ferrum.client import InvalidArgumentError, PreconditionError, UnavailableError
from ferrum.core.database import Database
from tests.postgres import free_port


def create_notes(connection):
    connection.execute(text("CREATE TABLE notes (name TEXT PRIMARY KEY, count INTEGER)"))


def add_colour(connection):
    connection.execute(text("ALTER TABLE notes ADD COLUMN colour TEXT DEFAULT 'red'"))


def fail_halfway(connection):
    connection.execute(text("DELETE FROM notes"))
    raise RuntimeError("halfway")


def add(name):
    return lambda t: t.insert_if_new(t.tables["notes"], name=name, count=0)


def all_notes(transaction):
    return sorted(map(tuple, transaction.sql.execute(select(transaction.tables["notes"]))))


@pytest.fixture
def open_database(stored_settings):
    opened = []

    def open_database(*migrations, service="notes"):
        opened.append(Database(stored_settings, service, migrations))
        return opened[-1]

    yield open_database
    for database in opened:
        database.close()


async def test_a_write_is_seen_by_another_connection(open_database):
    await open_database(create_notes).write(add("a"))
    assert await open_database(create_notes).read(all_notes) == [("a", 0)]


async def test_a_failed_transaction_leaves_nothing(open_database):
    def work(transaction):
        add("a")(transaction)
        raise RuntimeError("halfway")

    database = open_database(create_notes)
    with pytest.raises(RuntimeError):
        await database.write(work)
    assert await database.read(all_notes) == []


async def test_services_have_tables_of_their_own(open_database):
    await open_database(create_notes, service="one").write(add("a"))
    assert await open_database(create_notes, service="other").read(all_notes) == []


async def test_a_migration_keeps_the_data_and_follows_a_backup(open_database, stored_settings):
    await open_database(create_notes).write(add("a"))
    assert await open_database(create_notes, add_colour).read(all_notes) == [("a", 0, "red")]

    if stored_settings.database_url:
        backup, table = (
            psycopg.connect(stored_settings.database_url),
            "ferrum_notes_v1_backup.notes",
        )
    else:
        backup, table = sqlite3.connect(stored_settings.home / "db/notes.v1.backup"), "notes"
    with closing(backup):
        assert backup.execute(f"SELECT * FROM {table}").fetchall() == [("a", 0)]


async def test_migrations_apply_all_or_none(open_database):
    await open_database(create_notes).write(add("a"))
    with pytest.raises(RuntimeError):
        await open_database(create_notes, add_colour, fail_halfway).read(all_notes)
    assert await open_database(create_notes).read(all_notes) == [("a", 0)]


async def test_data_from_a_newer_version_is_refused_untouched(open_database):
    await open_database(create_notes, add_colour).write(add("a"))
    with pytest.raises(PreconditionError, match=r"has format 2.*up to 1; upgrade Ferrum"):
        await open_database(create_notes).write(add("b"))
    assert await open_database(create_notes, add_colour).read(all_notes) == [("a", 0, "red")]


async def test_rivals_that_open_and_write_at_once_lose_nothing(open_database):
    def count(transaction):
        add("a")(transaction)
        notes = transaction.tables["notes"]
        transaction.sql.execute(notes.update().values(count=notes.c.count + 1))

    rivals = [open_database(create_notes) for _ in range(6)]
    await asyncio.gather(*(rival.write(count) for _ in range(5) for rival in rivals))
    assert await rivals[0].read(all_notes) == [("a", 30)]


async def test_a_database_that_is_down_is_named_without_its_password(settings):
    url = f"postgresql://ferrum:hunter2@127.0.0.1:{free_port()}/notes?password=hunter2"
    database = Database(replace(settings, database_url=url), "notes", [create_notes])
    with pytest.raises(UnavailableError, match=r"127\.0\.0\.1.*refused") as raised:
        await database.read(all_notes)
    assert "hunter2" not in str(raised.value)


async def test_a_damaged_file_is_named_and_left_alone(settings):
    file = settings.folder("db") / "notes.sqlite3"
    file.write_bytes(b"not a database" * 100)
    with (
        closing(Database(settings, "notes", [create_notes])) as database,
        pytest.raises(UnavailableError, match=r"notes\.sqlite3.*not a database"),
    ):
        await database.write(add("a"))
    assert file.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize("url", ["mysql://localhost/notes", "nonsense", "postgresql://h:port/x"])
def test_another_kind_of_address_is_refused(settings, url):
    with pytest.raises(InvalidArgumentError, match="must look like postgresql://"):
        Database(replace(settings, database_url=url), "notes", [create_notes])


async def test_work_that_outlasts_closing_leaves_no_connection_open(open_database):
    def work(transaction):
        database.close()
        add("a")(transaction)
        return transaction.sql.connection.driver_connection

    connection = await (database := open_database(create_notes)).write(work)
    with pytest.raises(Exception, match="closed"):
        connection.execute("SELECT 1")
    assert await open_database(create_notes).read(all_notes) == [("a", 0)]


async def test_a_closed_database_opens_no_connection_for_a_stamp(settings):
    with closing(Database(settings, "notes", [create_notes])) as database:
        await database.write(add("a"))
        assert database.stamp() is not None
    assert database.stamp() is None


async def test_text_is_ordered_by_its_bytes(open_database):
    database = open_database(create_notes)
    for name in (names := ["B", "_", "a", "é"]):
        await database.write(add(name))
    query = text("SELECT name FROM notes ORDER BY name")
    assert await database.read(lambda t: t.sql.scalars(query).all()) == names


async def test_what_a_writer_has_read_holds_until_it_commits(open_database):
    def count(transaction):
        add(str(len(all_notes(transaction))))(transaction)

    rivals = [open_database(create_notes) for _ in range(4)]
    await asyncio.gather(*(rival.write(count) for _ in range(10) for rival in rivals))
    assert len(await rivals[0].read(all_notes)) == 40


async def test_a_database_in_another_encoding_is_refused(settings, postgres):
    with psycopg.connect(url := postgres(), autocommit=True) as connection:
        options = "TEMPLATE template0 ENCODING LATIN1 LOCALE_PROVIDER libc"
        connection.execute(f"CREATE DATABASE {connection.info.dbname}_latin {options}")
    with (
        closing(Database(replace(settings, database_url=f"{url}_latin"), "notes", ())) as database,
        pytest.raises(PreconditionError, match="is in LATIN1"),
    ):
        await database.read(all_notes)
