"""A throwaway PostgreSQL server on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support import require


class Server:
    """Call it for the URL of a new, empty database."""

    def __init__(self, pg_ctl, folder, user, options):
        self._pg_ctl, self._folder, self._user = pg_ctl, folder, user
        password, port = secrets.token_hex(8), free_port()
        self._url = f"postgresql://ferrum:{password}@127.0.0.1:{port}"
        self._options = f"-h 127.0.0.1 -p {port} -k {folder} {options}"
        Path(folder, "password").write_text(password)
        # As most databases do, it sorts text by a language's rules.
        locale = "-E UTF8 --no-locale --locale-provider=icu --icu-locale=en"
        self._control("init", "-o", f"-U ferrum -A password --pwfile=password {locale} --no-sync")

    def __call__(self):
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self._url}/{name}"

    def start(self):
        self._control("start", "--log=log", "-o", self._options)

    def crash(self):
        if Path(self._folder, "data/postmaster.pid").exists():
            self._control("stop", "--mode=immediate")

    def _control(self, *arguments):
        command = [self._pg_ctl, "--silent", f"--pgdata={self._folder}/data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True)


@contextmanager
def postgres_server(*, fsync=False):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    pg_ctl = shutil.which("pg_ctl", path=os.pathsep.join([os.environ["PATH"], *debian]))
    require(pg_ctl, "a PostgreSQL server's programs")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    # Not under a test's own temporary folder, which its user couldn't enter. Each database is 300
    # files, which take long to make and to delete on a disk.
    roomy = os.path.isdir("/dev/shm") and shutil.disk_usage("/dev/shm").free > 16 << 30
    with tempfile.TemporaryDirectory(dir="/dev/shm" if roomy and not fsync else "/tmp") as folder:
        if user:
            shutil.chown(folder, user)
        server = Server(pg_ctl, folder, user, "" if fsync else "-F")
        server.start()
        try:
            yield server
        finally:
            server.crash()


def free_port():
    """One that stays free while its server is down.

    The kernel gives out none below 32768, and the UDP port of the same number, which is held until
    this process ends, keeps the other test processes from choosing it.
    """
    for port in range(20000, 32768):
        claim, probe = socket.socket(type=socket.SOCK_DGRAM), socket.socket()
        with claim, probe, suppress(OSError):
            claim.bind(("127.0.0.1", port))
            probe.bind(("127.0.0.1", port))
            claim.detach()
            return port
    raise OSError("no port is free")
