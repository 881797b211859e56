"""`ferrum data`."""

import asyncio
import json
import os
import sqlite3
import threading
import time
import zipfile
from contextlib import closing
from dataclasses import replace

import pytest

from ferrum.api.runner.v1.runner_pb2 import JOB_STATUS_EXITED
from ferrum.api.team.v1.workflow_pb2 import STATE_DONE
from ferrum.client import FerrumError, NotFoundError, PreconditionError, UnavailableError
from ferrum.core.service import ask_to_resume, resumers
from ferrum.host.data import backups, checking, copying, moving, retention
from ferrum.host.data.stores import STORES, at_once, migrations_of
from ferrum.services.runner.snapshots import Snapshots
from tests.host.data.formats import load, load_the_latest
from tests.host.data.test_formats import rows
from tests.services.learning.episodes import lessons
from tests.support import eventually, run_cli, write_files


@pytest.fixture
def data(environ):
    def data(*words, code=0, **variables):
        done = run_cli("data", *words, "--json", environ=environ | variables)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)

    return data


def everything(settings):
    with at_once(settings, list(STORES)) as enter:
        return {name: rows(enter(name))[1] for name in STORES}


@pytest.mark.long
async def test_data_goes_to_postgresql_and_back_unchanged(
    data, settings, postgres, tmp_path, opened
):
    load_the_latest(settings)
    write_files(settings.home, {"policy.toml": "network = false", "secret": "s", "node": "example"})
    remote, file = replace(settings, database_url=postgres()), tmp_path / "backup.zip"
    again = replace(settings, home=tmp_path / "again")

    data("migrate", remote.database_url)
    with pytest.raises(PreconditionError, match="there is data already"):
        await moving.to_postgres(remote, {})
    backups.back_up(remote, file)
    backups.restore(again, file, [], set_aside=False)
    assert everything(settings) == everything(remote) == everything(again)
    with backups.unpacked(settings, file) as backup:
        assert list(checking.check(remote))[: len(STORES)] == list(checking.check(backup))
    assert (file.stat().st_mode & 0o777, (again.home / "secret").exists()) == (0o600, False)
    assert (again.home / "policy.toml").read_text() == "network = false"
    for place in (remote, again):
        async with opened(place) as ferrum:
            await goes_on_working(ferrum)


async def goes_on_working(ferrum):
    await ferrum.memory.store_memory(text="Invoices are final.", namespace="example")
    found = await ferrum.memory.search_memories(query="invoices", namespace="example")
    assert len({result.id for result in found.results if "Invoices" in result.text}) == 2
    assert "Mondays" in (await ferrum.knowledge.search_passages(query="invoices")).results[0].text
    assert await lessons(ferrum, namespace="example")
    assert (await ferrum.metering.report_usage()).total.cost == "0.003"
    [job] = (await ferrum.using(replace(ferrum.context, roots=())).runner.list_jobs()).jobs
    replay = await ferrum.runner.replay_job(job_id=job.job_id)
    assert (replay.status, replay.matches) == (JOB_STATUS_EXITED, True)
    [asked] = (await ferrum.team.list_approvals()).approvals
    assert (await ferrum.team.decide(id=asked.id, approve=True)).workflow.state == STATE_DONE


@pytest.mark.long
async def test_a_backup_shows_one_moment_of_all_stores(
    stored_settings, tmp_path, opened, monkeypatch
):
    """Each mail is sent after its usage is recorded, and they are copied in the other order."""
    stop, sent = threading.Event(), []

    async def write(ferrum):
        while not stop.is_set():
            await ferrum.metering.record_usage(provider="p", model="m", input_tokens=1)
            sent.append(
                await ferrum.mail.send_mail(sender="a", recipient="b", type="TYPE_RESULT", body="")
            )

    def copy_after_more_writes(source, target, copy_store=copying.copy_store):
        so_far = len(sent)
        asyncio.run(eventually(lambda: len(sent) > so_far + 2))
        return copy_store(source, target)

    monkeypatch.setattr(copying, "copy_store", copy_after_more_writes)
    async with opened(stored_settings) as ferrum:
        writing = asyncio.create_task(write(ferrum))
        await eventually(lambda: len(sent) > 5)
        before = len(sent)
        await asyncio.to_thread(backups.back_up, stored_settings, tmp_path / "b.zip")
        stop.set()
        await writing
    with backups.unpacked(stored_settings, tmp_path / "b.zip") as backup:
        async with opened(backup) as ferrum:
            calls = (await ferrum.metering.report_usage()).total.input_tokens
        with closing(sqlite3.connect(backup.home / "db/mail.sqlite3")) as database:
            (mails,) = database.execute("SELECT count(*) FROM messages").fetchone()
    assert before <= mails <= calls <= mails + 1 < len(sent)


async def test_a_damaged_store_is_found_and_mended_under_a_running_server(
    data, settings, tmp_path, opened
):
    async with opened(settings) as ferrum:
        await ferrum.memory.store_memory(text="Saved in time.")
        data("backup", file := tmp_path / "b.zip")
        with closing(sqlite3.connect(store := settings.home / "db/memory.sqlite3")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with store.open("r+b") as damaged:
            damaged.seek(4096)
            damaged.write(b"\xff" * (store.stat().st_size - 4096))
        with pytest.raises(UnavailableError, match=r"memory\.sqlite3.*ferrum data restore"):
            await ferrum.memory.list_memories()
        [problem] = [one for one in data("check", code=1)["stores"] if one["problem"]]

        [aside] = data("restore", file, "--only", problem["name"], "--replace")["set_aside"]

        await ferrum.memory.store_memory(text="Saved afterwards.")
        assert len((await ferrum.memory.search_memories(query="saved")).results) == 2
    assert os.path.exists(aside)
    assert not any(store.problem for store in checking.check(settings))


@pytest.mark.long
def test_a_backup_that_would_mislead_is_refused(data, settings, tmp_path):
    with pytest.raises(PreconditionError, match="nothing is stored"):
        backups.back_up(settings, tmp_path / "b.zip")
    assert "no folder" in data("backup", f"{tmp_path}/missing/", code=2)["error"]
    assert not data("check", __file__, code=1)["sound"]


async def test_a_restore_overwrites_nothing(stored_settings, tmp_path, opened):
    async with opened(stored_settings) as ferrum:
        await ferrum.memory.store_memory(text="First.")
        backups.back_up(stored_settings, file := tmp_path / "b.zip")
        await ferrum.memory.store_memory(text="Second.")
        whole = file.read_bytes()
        with zipfile.ZipFile(newer := tmp_path / "newer.zip", "w") as zip:
            zip.writestr("ferrum-backup.json", '{"format": 2}')
        write_files(
            tmp_path, {"cut": whole[:-40], "flipped": whole[:400] + bytes(40) + whole[440:]}
        )
        wrong = {tmp_path / "cut": "damaged", tmp_path / "flipped": "damaged", newer: "upgrade"}
        for backup, why in wrong.items():
            with pytest.raises(FerrumError, match=why):
                backups.restore(stored_settings, backup, [], set_aside=True)
        with pytest.raises(FerrumError, match=r"data already, in memory; .* --replace"):
            backups.restore(stored_settings, file, [], set_aside=False)
        with pytest.raises(FerrumError, match="there already"):
            backups.back_up(stored_settings, file)
        assert len((await ferrum.memory.list_memories()).memories) == 2

        backups.restore(stored_settings, file, [], set_aside=True)
        assert [one.text for one in (await ferrum.memory.list_memories()).memories] == ["First."]


def test_snapshots_and_the_work_to_resume_reach_a_used_folder_and_its_next_backup(
    settings, postgres, tmp_path, workspace
):
    def take(place, text):
        write_files(workspace, {"a.txt": text})
        load(place, "runner", len(migrations_of("runner")))
        with closing(Snapshots.of(place)) as snapshots:
            return snapshots.take(workspace, lambda _: False).digest

    old, used, last = (replace(settings, home=tmp_path / name) for name in "abc")
    digest = take(old, "evidence")
    take(used, "left by a trial of the new machine")
    ask_to_resume(old, "team")
    used = replace(used, database_url=postgres())
    for source, target in (old, used), (used, last):
        backups.back_up(source, file := source.home.with_suffix(".zip"))
        backups.restore(target, file, [], set_aside=True)
    (into := tmp_path / "replayed").mkdir()
    with closing(Snapshots.of(last)) as snapshots:
        snapshots.restore(digest, into)
    assert (into / "a.txt").read_text() == "evidence"
    assert len(list(used.home.glob("snapshots.replaced-*/store.db"))) == 1
    assert os.listdir(resumers(last)) == ["team"]


async def test_a_scenarios_repository_is_kept_while_its_workflow_waits(settings, opened):
    load_the_latest(settings)
    async with opened(settings) as ferrum:
        waiting = (await ferrum.team.list_approvals()).approvals[0].workflow_id
        for name in (waiting, "team-gone"):
            (folder := settings.folder("scenarios") / name).mkdir()
            os.utime(folder, (0, 0))
        await retention.prune(settings, ferrum.channel, 0)
    assert os.listdir(settings.home / "scenarios") == [waiting]


async def test_pruning_takes_only_what_is_old_and_ended(data, settings, opened, monkeypatch):
    load_the_latest(settings)
    write_files(settings.home, {"runs/old/a": "", "runs/in-use/a": "", "runs/in-use/b": ""})
    for name in ("runs/old/a", "runs/old", "runs/in-use/a", "runs/in-use"):
        os.utime(settings.home / name, (time.time() - 91 * 86400,) * 2)
    deleted = data("prune")["deleted"]
    assert (deleted["transcripts"], deleted["workflows"]) == (1, 0)
    assert os.listdir(settings.home / "runs") == ["in-use"]

    async with opened(settings) as ferrum:
        id = (await ferrum.team.decide(id="document-1", approve=True)).workflow.id
        await ferrum.team.get_workflow(id=id, wait_seconds=60)
        assert (await retention.prune(settings, ferrum.channel, 1))["workflows"] == 0
        monkeypatch.setattr(retention, "_FIRST_SECONDS", 0)
        write_files(settings.home, {"daemon/log": b"x" * 6_000_000})
        unasked = asyncio.create_task(
            retention.keep_pruning(replace(settings, keep_days=0), ferrum.channel)
        )
        await eventually((settings.home / "daemon/pruned").exists)
        unasked.cancel()
        with pytest.raises(NotFoundError):
            await ferrum.team.get_workflow(id=id)
    assert (settings.home / "daemon/log").stat().st_size == 0
