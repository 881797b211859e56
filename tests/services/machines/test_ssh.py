"""Commands over real ssh, to an sshd on loopback."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from ferrum.client import PreconditionError, UnavailableError
from ferrum.services.machines.drivers.base import Command
from ferrum.services.machines.drivers.ssh import Ssh
from tests.support import eventually, require

pytestmark = pytest.mark.long


@pytest.fixture
async def ssh(tmp_path):
    require(sshd := shutil.which("sshd") or shutil.which("/usr/sbin/sshd"), "the program sshd")
    require(shutil.which("ssh") and shutil.which("ssh-keygen"), "OpenSSH's client")
    require(os.geteuid() or os.path.isdir("/run/sshd"), "sshd's folder /run/sshd")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder := tmp_path / "a b%").mkdir()
    ssh = Ssh(folder, getpass.getuser(), port)
    (tmp_path / "authorized").write_text(ssh.public_key())
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", tmp_path / "host"], check=True)
    options = [f"ListenAddress=127.0.0.1:{port}", f"AuthorizedKeysFile={tmp_path}/authorized"]
    options += ["StrictModes=no", "PidFile=none"]
    command = [sshd, "-D", "-f", os.devnull, "-h", tmp_path / "host", "-E", tmp_path / "log"]
    with subprocess.Popen([*command, *(f"-o{one}" for one in options)]) as server:
        try:
            await eventually(
                lambda: "listening" in "".join(map(Path.read_text, tmp_path.glob("log")))
            )
            yield ssh
        finally:
            server.terminate()


async def run(ssh, *argv, **more):
    out, err = bytearray(), bytearray()
    with tempfile.TemporaryFile() as stdin:
        stdin.write(b"\0\xff")
        stdin.seek(0)
        command = Command(
            argv=argv, stdin=stdin, stdout=out.extend, stderr=err.extend, **{"seconds": 60} | more
        )
        return await ssh.run("machine-1", "127.0.0.1", command), bytes(out), bytes(err)


async def test_words_stay_words_and_endings_are_told_apart(ssh, tmp_path):
    script = 'cat; printf "%s|" "$1" "$A" "$PWD" >&2; exit 255'
    ran = await run(
        ssh, "sh", "-c", script, "sh", "$(x) '", environment={"A": "`y`"}, folder=str(ssh.folder)
    )
    assert ran == (255, b"\0\xff", f"$(x) '|`y`|{ssh.folder}|".encode())
    assert (await run(ssh, "sleep", "600", seconds=0))[0] == 137
    assert (await run(ssh, "true", folder="/nope"))[0] == 127
    with pytest.raises(UnavailableError, match="Permission denied"):
        await run(replace(ssh, user="nobody-here"), "true")
    (ssh.folder / "machine-1").write_text(f"machine-1 {ssh.public_key()}\n")
    with pytest.raises(UnavailableError, match="Host key verification failed"):
        await run(ssh, "true")


def test_a_missing_client_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PreconditionError, match="install OpenSSH's client"):
        Ssh(tmp_path, "ubuntu").public_key()
