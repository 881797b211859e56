import asyncio
import datetime
import ipaddress
import json
import signal
import socket
import ssl
from contextlib import asynccontextmanager

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from ferrum.client import UnavailableError, connect
from tests.serving import ferrum_serve, front
from tests.support import eventually


@asynccontextmanager
async def clients(server):
    """A way to run a command through each door."""
    async with (
        httpx2.AsyncClient(headers=server.headers, timeout=60) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode="legacy") as mcp,
        Client(sse_client(f"{server.url}/sse", server.headers), mode="legacy") as sse,
        connect(address=server.grpc, token=server.token) as ferrum,
    ):

        async def by_rest(argv):
            return (await http.post(f"{server.url}/tools/run_command", json={"argv": argv})).text

        async def by_grpc(argv):
            try:
                return str(await ferrum.runner.run_command(argv=argv))
            except UnavailableError as error:
                return str(error)

        def by_mcp(client):
            async def run(argv):
                return (await client.call_tool("run_command", {"argv": argv})).content[0].text

            return run

        for client in (mcp, sse):
            await client.list_tools()  # or the client asks for the schema after the server's end
        yield [by_rest, by_grpc, by_mcp(mcp), by_mcp(sse)]


@pytest.mark.long
async def test_sigterm_lets_the_calls_in_flight_end(environ, workspace):
    with ferrum_serve(environ, "--root", workspace) as server:
        async with clients(server) as doors:
            argv = ["sh", "-c", "sleep 100; echo finished"]
            calls = asyncio.gather(*(run(argv) for run in doors))
            await eventually(lambda: len(server.sleepers()) == len(doors))
            server.process.terminate()
            await eventually(lambda: "draining" in server.log_file.read_text())
            assert not (await asyncio.wait([calls], timeout=0.5))[0]
            for sleeper in server.sleepers():
                sleeper.kill()
            assert all("finished" in answer for answer in await calls)
            assert await asyncio.to_thread(server.process.wait, 20) == 0
        log = server.log()
    assert all({"ts", "level", "svc", "msg"} <= entry.keys() for entry in log)
    assert {entry["level"] for entry in log} == {"info"}
    calls = [entry for entry in log if entry["svc"] == "runner"]
    assert [entry["principal"] for entry in calls] == ["token:test"] * len(doors)
    assert server.token not in json.dumps(log)


@pytest.mark.parametrize(
    "impatience", ["a time limit", pytest.param("a second signal", marks=pytest.mark.long)]
)
async def test_calls_that_outlast_the_drain_are_cancelled(environ, workspace, impatience):
    limit = ["--drain", "0.1"] if impatience == "a time limit" else []
    with ferrum_serve(environ, "--root", workspace, *limit) as server:
        async with clients(server) as doors:
            calls = asyncio.gather(*(run(["sleep", "100"]) for run in doors))
            await eventually(lambda: len(server.sleepers()) == len(doors))
            jobs = server.sleepers()
            server.process.terminate()
            if not limit:
                server.process.send_signal(signal.SIGINT)
            assert all("shut down" in answer for answer in await calls)
            assert await asyncio.to_thread(server.process.wait, 20) == 0
    await eventually(lambda: not any(job.is_running() for job in jobs))


@pytest.mark.long
def test_only_chosen_roots_are_served_and_long_work_answers_running(cli, environ, workspace):
    cli("roots", "add", workspace)  # which is the working folder too
    rooted = {
        "Authorization": f"Bearer {cli('token', 'create', 'a', '--root', '.').stdout.strip()}"
    }
    with ferrum_serve(environ | {"FERRUM_PATIENCE_SECONDS": "2"}) as server:
        roots = httpx2.post(f"{server.url}/tools/list_roots", headers=server.headers).json()
        assert roots == {"roots": []}
        assert "no --root" in server.log()[0]["msg"]

        url, arguments = f"{server.url}/tools/run_command", {"argv": ["sleep", "30"]}
        job = httpx2.post(url, json=arguments, headers=rooted, timeout=60).json()
    assert job["status"] == "running"


@pytest.fixture
def serve(cli, monkeypatch):
    """`ferrum serve` in this process, for calls that fail before it serves."""
    monkeypatch.setattr("ferrum.cli.serve.start_logging", lambda *_: None)
    quiet = {"OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}  # or importing that SDK warns
    return lambda *arguments, code: cli("serve", *arguments, code=code, **quiet)


@pytest.mark.parametrize("door", ["--http", "--grpc"])
def test_a_port_in_use_is_named(serve, door):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as rival:
        port = rival.getsockname()[1]
        done = serve(door, f"localhost:{port}", code=1)
    assert done.stdout == ""
    assert f"can't listen on localhost:{port}: the port is in use" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--http", "localhost"], "use HOST:PORT"),
        (["codding"], "no server 'codding'"),
        (["--grpc", "0", "--tls-cert", __file__], "not a certificate"),
    ],
)
def test_a_wrong_call_is_refused(serve, arguments, words):
    assert words in serve(*arguments, code=2).stderr


def self_signed(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(loopback, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return folder / "cert.pem", folder / "key.pem"


@pytest.mark.long
async def test_both_doors_speak_tls(cli, environ, workspace, tmp_path):
    certificate, key = self_signed(tmp_path)
    options = ["--root", workspace, "--tls-cert", certificate, "--tls-key", key]
    with ferrum_serve(environ, *options) as server:
        trusting = ssl.create_default_context(cafile=certificate)
        assert httpx2.get(f"{server.url}/health", verify=trusting).status_code == 200
        distrusting = environ | {"FERRUM_TOKEN": server.token}
        for address in (server.url, server.grpc):
            async with front(address, distrusting | {"FERRUM_CA_FILE": str(certificate)}) as client:
                result = await client.call_tool("list_roots", {})
                assert result.structured_content == {"roots": [str(workspace)]}
            words = ("mcp", "--connect", address)
            refused = await asyncio.to_thread(cli, *words, code=1, **distrusting)
            assert "FERRUM_CA_FILE" in refused.stderr


def test_tokens_are_issued_listed_and_revoked(cli, workspace):
    options = ["--server", "Coding", "--read-only", "--root", workspace, "--expires", "30D"]
    assert cli("token", "create", "reader", *options).stdout.startswith("ferrum_")
    listed = " ".join(cli("token", "list").stdout.split())
    assert listed.startswith(f"reader coding; read-only; in {workspace}; expires 20")
    for wrong in (["reader"], ["a", "--expires", "soon"], ["a", "--server", "nothing"]):
        assert cli("token", "create", *wrong, code=2).stdout == ""
    cli("token", "revoke", "reader")
    assert json.loads(cli("token", "list", "--json").stdout) == {"tokens": []}
