"""Every test here runs on the in-process channel and on gRPC, and expects the same of both."""

import asyncio
import errno
import inspect
import time
from contextlib import aclosing
from dataclasses import replace

import pytest
from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.agent.v1.agent_pb2 import WatchRunResponse
from ferrum.api.coding.v1.coding_pb2 import ReadFileResponse
from ferrum.api.graph.v1.graph_pb2 import QueryRequest
from ferrum.api.inference.v1.inference_pb2 import Message
from ferrum.client import (
    DeadlineExceededError,
    FerrumError,
    InternalError,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
)
from ferrum.client.channel import MAX_MESSAGE_BYTES
from ferrum.client.fields import snake_case
from ferrum.core.service import Service
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from ferrum.host.validation import validate


@pytest.fixture
def servicer(settings):
    """Stands behind every server. A test gives it the methods that it needs."""
    return Service(settings, channel=None)


@pytest.fixture
async def dispatcher(servicer):
    async with aclosing(Dispatcher(lambda name: servicer)) as dispatcher:
        yield dispatcher


def raising(error):
    async def handler(request, context):
        raise error

    return handler


async def test_the_servicer_gets_the_request_and_the_whole_context(ferrum, servicer):
    seen = []

    async def read_file(request, context):
        seen.append(context)
        return ReadFileResponse(content=request.path)

    servicer.read_file = read_file
    context = replace(ferrum.context, environment={"PATH": "/bin:" * 10_000}, providers={"K": "v"})
    assert (await ferrum.using(context).coding.read_file(path="é")).content == "é"
    assert seen == [context]


@pytest.mark.parametrize("kind", FerrumError.__subclasses__())
async def test_every_error_arrives_as_itself(ferrum, servicer, kind):
    servicer.read_file = raising(kind("naïve\n\udcff" + "x" * 20_000))
    with pytest.raises(FerrumError) as raised:
        await ferrum.coding.read_file(path="a")
    assert type(raised.value) is kind
    assert str(raised.value) == "naïve\n\\udcff" + "x" * 20_000


async def test_a_fault_is_logged_and_the_caller_gets_its_trace_id(ferrum, servicer, caplog):
    servicer.read_file = raising(KeyError("private"))
    with pytest.raises(InternalError, match=ferrum.context.trace_id) as raised:
        await ferrum.coding.read_file(path="a")
    assert "private" not in str(raised.value)
    assert "KeyError: 'private'" in caplog.text


async def test_a_failure_of_the_system_names_its_cause(ferrum, servicer):
    servicer.read_file = raising(OSError(errno.ENOSPC, "No space left on device", "/data/a"))
    with pytest.raises(UnavailableError, match="No space left on device: /data/a"):
        await ferrum.coding.read_file(path="a")


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda f: f.coding.read_file(path=""), InvalidArgumentError, "`path` is required"),
        (lambda f: f.coding.read_file(path="a\0"), InvalidArgumentError, "NUL"),
        (
            lambda f: f.coding.read_file(path="a", limit=0),
            InvalidArgumentError,
            "at least 1, not 0",
        ),
        (lambda f: f.coding.read_file(path="a" * 5000), LimitExceededError, "limit is 4,096"),
        (lambda f: f.coding.write_file(path="a", content=None), InvalidArgumentError, "`content`"),
        (lambda f: f.runner.run_command(argv=["a"] * 5000), LimitExceededError, "5,000 entries"),
        (lambda f: f.memory.log_episode(task="a", reward=2), InvalidArgumentError, "at most 1"),
        (
            lambda f: f.memory.log_episode(task="a", seconds=float("nan")),
            InvalidArgumentError,
            "finite",
        ),
        (
            lambda f: f.inference.generate(messages=[Message(role=7, content="a")]),
            InvalidArgumentError,
            r"`messages\[0\].role` is 7",
        ),
        (
            lambda f: f.runner.run_command(argv=["true"], inputs={"a\0": b""}),
            InvalidArgumentError,
            "no key of `inputs` can hold the NUL",
        ),
        *(
            (lambda f, at=at: f.metering.list_usage(until=at), InvalidArgumentError, "1 to 9999")
            for at in (
                Timestamp(seconds=253_402_300_800),
                Timestamp(seconds=-62_135_596_801),
                Timestamp(nanos=-1),
                Timestamp(nanos=10**9),
            )
        ),
        (
            lambda f: f.coding.write_file(path="a", content="a" * MAX_MESSAGE_BYTES),
            LimitExceededError,
            "the request has .* limit is 16 MiB",
        ),
    ],
)
async def test_a_request_that_breaks_a_rule_never_reaches_the_servicer(ferrum, call, kind, message):
    with pytest.raises(kind, match=message):
        await call(ferrum)


def test_a_request_may_be_nested_as_deeply_as_protobuf_reads():
    request = QueryRequest(query="RETURN $a")
    value = request.parameters["a"]
    for _ in range(49):
        value = value.list_value.values.add()
    validate(QueryRequest.FromString(request.SerializeToString()))
    value.list_value.SetInParent()
    with pytest.raises(DecodeError):
        QueryRequest.FromString(request.SerializeToString())
    with pytest.raises(LimitExceededError, match=r"`parameters\[a\]` is nested more than 100"):
        validate(request)


async def test_a_result_has_the_same_limit_on_every_channel(ferrum, servicer):
    async def read_file(request, context):
        return ReadFileResponse(content="a" * request.limit)

    servicer.read_file = read_file
    assert len((await ferrum.coding.read_file(path="a", limit=5_000_000)).content) == 5_000_000
    with pytest.raises(LimitExceededError, match="the result has"):
        await ferrum.coding.read_file(path="a", limit=MAX_MESSAGE_BYTES)


async def test_a_caller_without_the_scope_is_refused(ferrum):
    with pytest.raises(PermissionDeniedError, match="needs the use scope"):
        await ferrum.using(replace(ferrum.context, scopes=frozenset())).coding.read_file(path="a")


@pytest.mark.parametrize("seconds", [-1, 0.05])
async def test_a_call_ends_at_its_deadline(ferrum, servicer, seconds):
    servicer.read_file = lambda request, context: asyncio.Event().wait()
    hurried = ferrum.using(replace(ferrum.context, deadline=time.time() + seconds))
    with pytest.raises(DeadlineExceededError, match="ReadFile"):
        await hurried.coding.read_file(path="a")


async def test_cancelling_a_call_cancels_the_servicer(ferrum, servicer):
    begun, ended = asyncio.Event(), asyncio.Event()

    async def read_file(request, context):
        try:
            begun.set()
            await asyncio.Event().wait()
        finally:
            ended.set()

    servicer.read_file = read_file
    call = asyncio.create_task(ferrum.coding.read_file(path="a"))
    await asyncio.wait_for(begun.wait(), 10)
    call.cancel()
    await asyncio.wait_for(ended.wait(), 10)
    with pytest.raises(asyncio.CancelledError):
        await call


async def test_a_stream_delivers_its_messages_and_then_its_error(ferrum, servicer):
    async def watch_run(request, context):
        yield WatchRunResponse(run={"id": "first"})
        raise NotFoundError("gone")

    servicer.watch_run = watch_run
    async with aclosing(ferrum.agent.watch_run(run_id="a")) as updates:
        assert (await anext(updates)).run.id == "first"
        with pytest.raises(NotFoundError, match="gone"):
            await anext(updates)


async def test_leaving_a_stream_ends_the_servicer(ferrum, servicer):
    ended = asyncio.Event()

    async def watch_run(request, context):
        try:
            yield WatchRunResponse()
            await asyncio.Event().wait()
        finally:
            ended.set()

    servicer.watch_run = watch_run
    async with aclosing(ferrum.agent.watch_run(run_id="a")) as updates:
        await anext(updates)
    assert await asyncio.wait_for(ended.wait(), 10)


@pytest.mark.parametrize("server", SERVERS.values(), ids=SERVERS)
def test_every_servicer_implements_its_proto(server):
    for method in server.descriptor().methods:
        handler = getattr(server.servicer(), snake_case(method.name))
        assert inspect.iscoroutinefunction(handler) != method.server_streaming
        request = inspect.get_annotations(handler, eval_str=True)["request"]
        assert request.DESCRIPTOR is method.input_type
