"""What Docker's real client asks of a scripted engine. test_guests.py has the real containers."""

import json
import os
import shutil
import socketserver
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from ferrum.client import Ferrum, PreconditionError
from tests.support import make_repository

pytestmark = pytest.mark.skipif(not shutil.which("docker"), reason="needs the program docker")

IMAGE = "sha256:" + "a" * 64


class Engine(BaseHTTPRequestHandler):
    """It has one image, and takes down each container that it is asked for but makes none."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, json.loads(body or "{}")))
        answers = {
            "/_ping": {},
            "/info": {"MemoryLimit": True, "PidsLimit": True},
            "/images/tools/json": {"Id": IMAGE, "Config": {"Env": ["PATH=/bin"]}},
        }
        found = [answer for end, answer in answers.items() if self.path.endswith(end)]
        content = json.dumps(found[0] if found else {"message": "not here"}).encode()
        self.send_response_only(200 if found else 404)
        self.send_header("api-version", "1.43")
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_GET = do_POST = do_DELETE = answer  # noqa: N815


@pytest.fixture
def requests(temporary):
    with socketserver.UnixStreamServer(str(temporary / "engine"), Engine) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.requests
        server.shutdown()


@pytest.fixture
def caller(context, temporary):
    variables = {**context.environment, "DOCKER_HOST": f"unix://{temporary}/engine"}
    return replace(context, sandbox="docker", environment=variables)


@pytest.mark.parametrize("network", [False, True])
async def test_a_container_gets_the_view_and_the_limits_and_is_removed(
    dispatcher, caller, requests, allow, tmp_path, network
):
    workspace = make_repository(tmp_path / 'a,readonly=false "b"\n:c', {})
    (tmp_path / "open").mkdir()
    allow(image="tools", network=network, writable=[tmp_path / "open"], max_memory="1 GiB")

    with pytest.raises(PreconditionError, match="not here"):
        await Ferrum(dispatcher, replace(caller, roots=(workspace,))).runner.run_command(
            argv=["true"]
        )

    [(path, container)] = [(path, body) for method, path, body in requests if method == "POST"]
    host = container["HostConfig"]
    mounts = {mount["Target"]: mount for mount in host["Mounts"]}
    assert {place for place, mount in mounts.items() if not mount.get("ReadOnly")} == {
        *("/tmp", "/run/ferrum/home", str(workspace), str(tmp_path / "open"))
    }
    assert not Path(mounts[str(workspace)]["Source"]).is_relative_to(workspace)
    assert mounts[f"{workspace}/.git"]["Source"] == f"{workspace}/.git"
    assert not [place for place in mounts if place.startswith("/etc") or place == "/usr"]
    assert (container["Image"], container["User"]) == (IMAGE, f"{os.geteuid()}:{os.getegid()}")
    assert (host["NetworkMode"] == "none") != network
    assert (host["Memory"], host["PidsLimit"], host["CapDrop"]) == (1024**3, 1028, ["ALL"])
    assert host["ReadonlyRootfs"]
    assert requests[-1][0] == "DELETE"
    assert f"/containers/{path.partition('name=')[2]}?" in requests[-1][1]


@pytest.mark.parametrize(("image", "reason"), [("", "needs an image"), ("absent", "never pulls")])
async def test_an_image_is_never_pulled(dispatcher, caller, requests, allow, image, reason):
    allow(image=image)

    with pytest.raises(PreconditionError, match=reason):
        await Ferrum(dispatcher, caller).runner.run_command(argv=["true"])
    assert "POST" not in [method for method, _, _ in requests]


async def test_an_engine_that_doesnt_answer_is_named(dispatcher, caller, allow):
    allow(image="tools")

    with pytest.raises(PreconditionError, match="docker's engine doesn't answer"):
        await Ferrum(dispatcher, caller).runner.run_command(argv=["true"])
