"""Each gives a clear error, loses nothing, and passes with no restart once its cause has gone."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from mcp import Client, MCPError

from ferrum.client import PreconditionError
from ferrum.core.database import Database
from ferrum.host.data.stores import migrations_of
from tests.host.data import hardships
from tests.host.http_door import http_door
from tests.postgres import postgres_server
from tests.services.relay.site import Site
from tests.support import (
    PROJECT,
    eventually,
    make_repository,
    require,
    require_program,
    write_files,
)


@pytest.mark.long
def test_a_disk_that_is_full_and_then_read_only(tmp_path):
    alone = [require_program("unshare"), "--user", "--map-root-user", "--mount"]
    probe = subprocess.run([*alone, "mount", "-t", "tmpfs", "tmpfs", tmp_path], capture_output=True)
    require(probe.returncode == 0, f"a mount namespace: {probe.stderr}")
    command = [*alone, sys.executable, "-m", hardships.__name__, tmp_path]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="module")
def fragile_postgres():
    """The tests crash it, so it isn't the one that all others share."""
    with postgres_server() as server:
        yield server


@pytest.mark.long
async def test_a_database_that_is_down_at_first_and_again_later(settings, opened, fragile_postgres):
    with Site() as site:
        settings = replace(settings, database_url=fragile_postgres(), fetch_allow="127.0.0.1")
        async with opened(settings) as ferrum:
            writer = hardships.Writer(ferrum.using(replace(ferrum.context, roots=())), site.url)
            for _ in range(2):
                fragile_postgres.crash()
                await writer.comes_to_fail(r"the database postgresql://ferrum:\*\*\*@.* failed")
                fragile_postgres.start()
                await writer.succeeds()
            await writer.has_lost_nothing()


@pytest.mark.long
async def test_a_run_that_ends_while_the_database_is_down_can_be_resumed(
    settings, opened, workspace, fragile_postgres
):
    files = {"TASKS.md": "- [ ] Mend it\n  test: test_a.py\n", "test_a.py": "def test(): assert 0"}
    make_repository(workspace, files)
    async with opened(replace(settings, database_url=fragile_postgres())) as ferrum:
        id = (await ferrum.agent.start_run(agent_command="false")).run_id
        fragile_postgres.crash()
        await eventually(lambda: not ferrum.channel.has_work())
        fragile_postgres.start()
        assert "database failed" in (await ferrum.agent.get_run(run_id=id)).run.error
        assert (await ferrum.agent.start_run(resume=id)).run.error == ""


@pytest.mark.long
async def test_an_mcp_client_is_told_that_the_database_is_down(
    settings, opened, context, fragile_postgres
):
    settings = replace(settings, database_url=fragile_postgres())
    async with (
        opened(settings) as ferrum,
        http_door(settings, ferrum.channel, context) as url,
        Client(f"{url}/mcp") as client,
    ):
        fragile_postgres.crash()
        with pytest.raises(MCPError, match=r"the database postgresql://.* failed"):
            await client.call_tool("memory_store", {"text": "Lost?"})
        fragile_postgres.start()
        assert not (await client.call_tool("memory_store", {"text": "No."})).is_error


async def test_a_server_stops_writing_once_a_newer_one_has_migrated(stored_settings, opened):
    async with opened(stored_settings) as ferrum:
        await ferrum.memory.store_memory(text="Before.")
        newer = [*migrations_of("memory"), lambda connection: None]
        with closing(Database(stored_settings, "memory", newer)) as database:
            database.tables()
            with pytest.raises(PreconditionError, match="upgrade Ferrum"):
                await ferrum.memory.store_memory(text="Meanwhile.")
            undo = f"DELETE FROM schema_versions WHERE version = {len(newer)}"
            await database.write(lambda transaction: transaction.sql.exec_driver_sql(undo))
        await ferrum.memory.store_memory(text="After.")
        assert len((await ferrum.memory.list_memories()).memories) == 2


async def test_a_write_never_goes_to_a_file_that_was_deleted(settings, opened):
    async with opened(settings) as ferrum:
        for name in ("graph", "memory"):
            await ferrum.memory.store_memory(text=name)
            await ferrum.graph.write(query="CREATE (:Note)")
            (settings.home / f"db/{name}.sqlite3").unlink()
        await ferrum.memory.store_memory(text="Afresh.")
    async with opened(settings) as ferrum:
        assert [one.text for one in (await ferrum.memory.list_memories()).memories] == ["Afresh."]
        assert len((await ferrum.graph.query(query="MATCH (n:Note) RETURN n")).rows) == 1


async def test_damaged_queues_are_rebuilt(settings, opened):
    write_files(settings.home, {"db/durable.sqlite3": "not a database" * 100})
    async with opened(settings) as ferrum:
        id = (await ferrum.relay.submit_job(argv=["echo", "hello"])).job_id
        assert (await ferrum.relay.get_job(job_id=id, wait_seconds=60)).stdout == "hello\n"
