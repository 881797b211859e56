import grpc
import pytest
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo
from google.rpc.status_pb2 import Status
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from ferrum.api.coding.v1.coding_pb2 import ReadFileRequest
from ferrum.api.coding.v1.coding_pb2_grpc import CodingServiceStub
from ferrum.client import InvalidArgumentError, UnavailableError, UnimplementedError, connect
from ferrum.client.home import local_secret
from ferrum.host.a2a.paths import GRPC_SERVICE
from tests.postgres import free_port


@pytest.fixture
async def channel(doors):
    async with grpc.aio.insecure_channel(doors.grpc) as channel:
        yield channel


def signed(token):
    return [("authorization", f"Bearer {token}")]


async def failure(call):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call
    return raised.value


async def test_an_error_has_typed_details(doors, channel):
    trace = "ab" * 16
    metadata = [*signed(doors.token), ("traceparent", f"00-{trace}-{'cd' * 8}-01")]
    error = await failure(CodingServiceStub(channel).ReadFile(ReadFileRequest(), metadata=metadata))
    status = Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
    info, request = ErrorInfo(), BadRequest()
    assert [status.details[0].Unpack(info), status.details[1].Unpack(request)] == [True, True]
    assert (status.code, status.message) == (error.code().value[0], error.details())
    assert (info.domain, info.reason) == ("ferrum", "INVALID_ARGUMENT")
    assert (info.metadata["trace_id"], request.field_violations[0].field) == (trace, "path")
    async with doors.client() as ferrum:
        with pytest.raises(InvalidArgumentError) as raised:
            await ferrum.runner.run_command(argv=["a", "\0"])
    assert raised.value.field == "argv[1]"


async def test_a_long_message_fits_a_stock_clients_trailers(doors, channel):
    request = ReadFileRequest(path="x", workspace="/" + "語/" * 2000)
    error = await failure(
        CodingServiceStub(channel).ReadFile(request, metadata=signed(doors.token))
    )
    assert (error.code().name, error.details()[-1]) == ("PERMISSION_DENIED", "…")


async def test_calls_and_reflection_need_a_token_and_health_doesnt(doors, channel, home):
    def reflect(metadata):
        requests = iter([ServerReflectionRequest(list_services="")])
        return (
            ServerReflectionStub(channel).ServerReflectionInfo(requests, metadata=metadata).read()
        )

    for metadata in ([], signed("wrong"), signed(local_secret(home))):
        read = CodingServiceStub(channel).ReadFile(ReadFileRequest(path="a"), metadata=metadata)
        assert (await failure(read)).code().name == "UNAUTHENTICATED"
        assert (await failure(reflect(metadata))).code().name == "UNAUTHENTICATED"
    services = (await reflect(signed(doors.token))).list_services_response.service
    assert CodingServiceStub.__name__.removesuffix("Stub") in str(services)
    question = ServerReflectionRequest(file_containing_symbol=GRPC_SERVICE)
    answers = ServerReflectionStub(channel).ServerReflectionInfo(
        iter([question]), metadata=signed(doors.token)
    )
    assert (await answers.read()).HasField("file_descriptor_response")
    for service in ("", "ferrum.api.coding.v1.CodingService"):
        health = await HealthStub(channel).Check(HealthCheckRequest(service=service))
        assert health.status == HealthCheckResponse.SERVING


async def test_while_draining_health_fails_and_calls_are_refused(doors, channel):
    await doors.gate.drain()
    health = await HealthStub(channel).Check(HealthCheckRequest())
    assert health.status == HealthCheckResponse.NOT_SERVING
    assert (await doors.http.get("/health")).status_code == 503
    assert (await doors.call("list_roots")).status_code == 503


async def test_bytes_that_are_no_request_or_too_many_are_refused(doors, channel):
    raw = channel.unary_unary("/ferrum.api.coding.v1.CodingService/ReadFile")
    for data, status in (
        (b"\xff\xff", "INVALID_ARGUMENT"),
        (bytes(17 << 20), "RESOURCE_EXHAUSTED"),
    ):
        assert (await failure(raw(data, metadata=signed(doors.token)))).code().name == status


async def test_the_daemon_is_not_served(doors):
    async with doors.client() as ferrum:
        with pytest.raises(UnimplementedError, match="doesn't serve"):
            await ferrum.daemon.stop()


async def test_a_wrong_address_or_token_is_named():
    for address, token, words in [
        ("localhost", "t", "HOST:PORT"),
        ("http://localhost:1", "t", "no gRPC address"),
        ("localhost:1", None, "set FERRUM_TOKEN"),
        ("localhost:1", "two\nlines", "a character"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            await connect(environ={}, address=address, token=token).__aenter__()
    async with connect(address=f"127.0.0.1:{free_port()}", token="t") as ferrum:
        with pytest.raises(UnavailableError, match="no connection to Ferrum at 127"):
            await ferrum.coding.list_roots()
