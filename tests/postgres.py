"""A throwaway PostgreSQL server on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support import require


@contextmanager
def postgres_server():
    """Yields a function that makes an empty database and returns its URL."""
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    pg_ctl = shutil.which("pg_ctl", path=os.pathsep.join([os.environ["PATH"], *debian]))
    require(pg_ctl, "a PostgreSQL server's programs")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    password, port = secrets.token_hex(8), free_port()
    server = f"postgresql://ferrum:{password}@127.0.0.1:{port}"

    def new_database():
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    # Not under a test's own temporary folder, which its user couldn't enter.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:

        def control(*arguments):
            command = [pg_ctl, "--silent", f"--pgdata={folder}/data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True)

        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(password)
        control(
            "init", "-o", "-U ferrum -A password --pwfile=password -E UTF8 --no-locale --no-sync"
        )
        control("start", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield new_database
        finally:
            control("stop", "--mode=immediate")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
