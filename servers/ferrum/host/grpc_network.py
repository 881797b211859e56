"""gRPC on TCP: the gate's servers, with reflection and health checks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from ferrum.client import CallContext, UnavailableError
from ferrum.core.listening import Address, Tls
from ferrum.host.a2a.paths import GRPC_SERVICE
from ferrum.host.gate import Gate
from ferrum.host.grpc_door import Authenticate, Metadata, admitted, grpc_server, stated_context
from ferrum.host.narrowing import narrowed

# isort: split
import grpc  # after grpc_door, which sets the variables that gRPC reads as it loads
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

# The two versions have the same messages.
_REFLECTION = ("grpc.reflection.v1alpha.ServerReflection", "grpc.reflection.v1.ServerReflection")


@asynccontextmanager
async def serve_grpc_on_tcp(
    gate: Gate, address: Address, tls: Tls | None = None
) -> AsyncIterator[Address]:
    """Serve until the block ends. Gives the address, with the port that it really has."""

    async def authenticate(metadata: Metadata) -> CallContext:
        held = await gate.admit(str(metadata.get("authorization", "")))
        if stated := stated_context(metadata):
            return narrowed(held, stated)
        return held.new_call(patience=None, traceparent=metadata.get("traceparent"))

    services = [server.descriptor() for server in gate.servers]
    names = [service.full_name for service in services]
    server = grpc_server(gate, services, authenticate)
    if gate.serves("team"):
        from ferrum.host.a2a.entrances import GrpcEntrance

        server.add_generic_rpc_handlers([GrpcEntrance(gate, authenticate)])
        names.append(GRPC_SERVICE)
    _add_reflection(server, [*names, health.SERVICE_NAME], authenticate)
    checks: Any = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    gate.on_drain.append(checks.enter_graceful_shutdown)
    port = _listen(server, address, tls)
    await server.start()
    gate.doors["grpc"] = str(address.at(port))
    try:
        yield address.at(port)
    finally:
        await server.stop(grace=1)


def _listen(server: grpc.aio.Server, address: Address, tls: Tls | None) -> int:
    # gRPC doesn't say why it can't bind, and is content with one of a name's several addresses.
    address.bind().close()
    try:
        if tls is None:
            return server.add_insecure_port(str(address))
        tls.context()
        pair = (tls.key.read_bytes(), tls.certificate.read_bytes())
        return server.add_secure_port(str(address), grpc.ssl_server_credentials([pair]))
    except RuntimeError:
        hint = "; it takes RSA keys and those on NIST curves" if tls else ""
        raise UnavailableError(f"gRPC can't listen on {address}{hint}") from None


def _add_reflection(server: grpc.aio.Server, names: list[str], authenticate: Authenticate) -> None:
    mirror: Any = reflection.aio.ReflectionServicer(names)

    async def reflect(requests: AsyncIterator[Any], call: Any) -> AsyncIterator[Any]:
        await admitted(call, authenticate)
        if GRPC_SERVICE in names:
            import a2a.types  # noqa: F401 (reflection knows only the protos that are loaded)
        async for response in mirror.ServerReflectionInfo(requests, call):
            yield response

    handler: Any = grpc.stream_stream_rpc_method_handler(
        reflect,
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    methods = {"ServerReflectionInfo": handler}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, methods) for name in _REFLECTION]
    )
