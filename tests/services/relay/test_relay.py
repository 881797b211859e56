import asyncio
import gzip
import json
import os
import signal
import time
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace

import httpx2
import pytest

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.client import (
    CallContext,
    Ferrum,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
)
from ferrum.client.daemon import DaemonChannel
from ferrum.services.relay import attempts, jobs, store, views
from tests.engines.used_folder import with_queues
from tests.services.relay.site import Site
from tests.support import eventually, run_cli


@pytest.fixture
def home(home):
    return with_queues(home)


@pytest.fixture
def environ(environ):
    environ["FERRUM_FETCH_ALLOW"] = "127.0.0.1"
    return environ


@pytest.fixture
def site():
    with Site() as site:
        yield site


@pytest.fixture
def relay(dispatcher, context):
    return Ferrum(dispatcher, context).relay


async def done(relay, **job):
    return await relay.get_job(job_id=(await relay.submit_job(**job)).job_id, wait_seconds=60)


async def test_a_fetch_is_tried_again_only_if_its_failure_may_pass(relay, site):
    paths = ("/a?to=/b", "/flaky?fail=1", "/down?fail=9", "/gone?status=404", "/big?size=60001")
    moved, flaky, down, gone, big = await asyncio.gather(
        *(done(relay, url=site.url + path, attempts=2) for path in paths)
    )

    assert (moved.status, moved.url, moved.text) == (pb.STATUS_SUCCEEDED, f"{site.url}/b", "/b")
    assert (flaky.status, flaky.attempts, flaky.error) == (pb.STATUS_SUCCEEDED, 2, "")
    assert (down.status, down.attempts, down.http_status) == (pb.STATUS_FAILED, 2, 503)
    assert (gone.status, site.asked["/gone"]) == (pb.STATUS_FAILED, 1)
    rest = await relay.get_job(job_id=big.job_id, offset=big.next_offset)
    assert big.text + rest.text == "é" * 60001


async def test_a_fetch_keeps_to_its_caps_and_to_permitted_addresses(relay, site, tmp_path):
    with Site("127.0.0.2") as private:
        number = f"http://{0x7F000002}:{private.server_port}/"
        wrong = {
            private.url: "is a private address",
            f"{site.url}/?to={private.url}": "is a private address",
            f"{site.url}/?to={number}": "is a private address",
            f"{site.url}/?to={tmp_path.as_uri()}": "http or https",
            f"{site.url}/?size=101": "larger than `max_bytes`",
        }
        slow, *ended = await asyncio.gather(
            done(relay, url=f"{site.url}/held", timeout_seconds=1, attempts=1),
            *(done(relay, url=url, max_bytes=100, attempts=1) for url in wrong),
        )

    assert "longer than 1 seconds" in slow.error
    for job, words in zip(ended, wrong.values(), strict=True):
        assert words in job.error
    assert not private.asked


async def test_a_connection_that_fails_without_a_word_is_named_by_its_kind(site):
    def fail(request):
        raise httpx2.ReadError("")

    attempt = await attempts.fetch(httpx2.MockTransport(fail), pb.SubmitJobRequest(url=site.url))
    assert (attempt.result.error, attempt.may_pass) == ("the connection failed: ReadError", True)


async def fetched(site, content, headers, **job):
    def answer(request):
        return httpx2.Response(200, headers=headers, stream=httpx2.ByteStream(content))

    request = pb.SubmitJobRequest(url=site.url, **job)
    result = (await attempts.fetch(httpx2.MockTransport(answer), request)).result
    job = store.Job.new("id", request, CallContext())
    return views.in_full(replace(job, result=result.SerializeToString()), 0)


async def test_an_answer_that_is_compressed_unasked_is_unpacked_within_the_cap(site):
    packed, headers = gzip.compress(b"a" * 1000), {"content-encoding": "gzip"}
    assert (await fetched(site, packed, headers, max_bytes=1000)).text == "a" * 1000
    assert (await fetched(site, packed * 2, headers)).size == 2000
    assert "larger than" in (await fetched(site, packed, headers, max_bytes=999)).error
    assert "damaged" in (await fetched(site, packed[:-9], headers)).error


async def test_text_is_read_in_the_charset_that_it_declares(site):
    feed, page = '<?xml version="1.0" encoding="koi8-r"?>Привет', "<meta charset=shift_jis>日本"
    for kind, content, text in [
        ("application/rss+xml", feed.encode("koi8-r"), feed),
        ("text/html", page.encode("shift_jis"), page),
        ("text/html", page.encode(), page),
        ("image/png; charset=utf-8", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", ""),
    ]:
        assert (await fetched(site, content, {"content-type": kind})).text == text


async def test_a_command_runs_in_the_sandbox_and_is_repeated_only_if_asked(relay, workspace):
    (workspace / "in").write_text("hello")
    fails = ["sh", "-c", "exit 3"]

    ran, once, twice = await asyncio.gather(
        done(relay, argv=["sh", "-c", "cat in | tee out"]),
        done(relay, argv=fails),
        done(relay, argv=fails, retry_failures=True, attempts=2),
    )

    assert (ran.status, ran.stdout, os.listdir(workspace)) == (pb.STATUS_SUCCEEDED, "hello", ["in"])
    assert (once.status, once.exit_code, once.attempts, twice.attempts) == (
        pb.STATUS_FAILED,
        3,
        1,
        2,
    )


async def test_the_queue_has_limits_and_a_job_can_be_cancelled_wherever_it_is(
    relay, site, monkeypatch
):
    monkeypatch.setattr(store, "MAX_UNFINISHED", 4)
    monkeypatch.setattr(jobs, "_FETCHES_AT_ONCE", 2)
    ids = [(await relay.submit_job(url=f"{site.url}/held{n}")).job_id for n in range(4)]
    await eventually(lambda: len(site.asked) == 2)
    with pytest.raises(LimitExceededError, match="4 jobs are unfinished"):
        await relay.submit_job(url=site.url)

    for id in (ids[2], ids[0]):
        assert (await relay.cancel_job(job_id=id)).status == pb.STATUS_CANCELLED
    await eventually(lambda: len(site.asked) == 3)
    site.open.set()

    assert set(site.asked) == {"/held0", "/held1", "/held3"}
    await relay.get_job(job_id=ids[1], wait_seconds=60)
    assert (await relay.cancel_job(job_id=ids[1])).status == pb.STATUS_SUCCEEDED


@pytest.mark.parametrize(
    "stored_settings", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)], indirect=True
)
class TestOnEachDatabase:
    @pytest.fixture
    def settings(self, stored_settings):
        return stored_settings

    async def test_a_key_gives_the_same_job_until_that_expires(
        self, relay, site, dispatcher, context, monkeypatch
    ):
        job = {"url": f"{site.url}/a", "request_id": "k", "keep_seconds": 600}
        first, second = await asyncio.gather(done(relay, **job), done(relay, **job))
        with pytest.raises(InvalidArgumentError, match="another job"):
            await relay.submit_job(**job | {"url": site.url})
        with pytest.raises(NotFoundError):
            await Ferrum(dispatcher, replace(context, principal="token:x")).relay.get_job(
                job_id=first.job_id
            )
        assert (first, site.asked["/a"]) == (second, 1)

        other = await done(relay, url=f"{site.url}/b")
        newest = await relay.list_jobs(limit=1, status=pb.STATUS_SUCCEEDED)
        oldest = await relay.list_jobs(limit=1, page_token=newest.next_page_token)
        assert [one.job_id for one in (*newest.jobs, *oldest.jobs)] == [other.job_id, first.job_id]
        assert not oldest.next_page_token

        later = SimpleNamespace(time_ns=lambda: time.time_ns() + 601 * 10**9)
        monkeypatch.setattr("ferrum.core.times.time", later)
        assert (await relay.list_jobs()).jobs == newest.jobs
        assert ((await done(relay, **job)).status, site.asked["/a"]) == (pb.STATUS_SUCCEEDED, 2)


async def test_a_wrong_job_is_refused_at_once(relay, site):
    for job in (
        {},
        {"url": site.url.replace("http", "ftp")},
        {"url": site.url.replace("//", "//a:b@")},
        {"url": site.url, "argv": ["ls"]},
    ):
        with pytest.raises(InvalidArgumentError):
            await relay.submit_job(**job)


@pytest.mark.long
async def test_no_job_is_lost_when_the_daemon_is_killed_or_stopped(environ, home, context, site):
    operator = replace(context, scopes=frozenset({"use", "operator"}))
    async with aclosing(DaemonChannel(home, environ)) as channel:
        relay, daemon = Ferrum(channel, context).relay, Ferrum(channel, operator).daemon
        early = await done(relay, url=f"{site.url}/early")
        ids = [(await relay.submit_job(url=f"{site.url}/held{n}")).job_id for n in range(40)]
        await eventually(lambda: site.asked.total() == 17)
        os.kill((await daemon.get_status()).pid, signal.SIGKILL)
    for restart in ("stopped", "left to finish"):
        before = site.asked.total()
        async with aclosing(DaemonChannel(home, environ)) as channel:
            # Any call starts a daemon, which takes the jobs up unasked.
            await Ferrum(channel, context).access.describe_caller()
            await eventually(lambda before=before: site.asked.total() >= before + 16)
            if restart == "stopped":
                await channel.stop()
    site.open.set()

    last = await asyncio.to_thread(run_cli, "relay", "show", "--wait", ids[-1], environ=environ)

    assert (last.returncode, last.stdout) == (0, "/held39")
    async with aclosing(DaemonChannel(home, environ)) as channel:
        relay = Ferrum(channel, context).relay
        ended = [await relay.get_job(job_id=id, wait_seconds=60) for id in (early.job_id, *ids)]
    assert {(job.status, job.attempts) for job in ended} == {(pb.STATUS_SUCCEEDED, 1)}
    assert site.asked["/early"] == 1
    listed = run_cli("relay", "list", "--json", "--limit", 40, environ=environ)
    assert [job["job_id"] for job in json.loads(listed.stdout)["jobs"]] == ids[::-1]
