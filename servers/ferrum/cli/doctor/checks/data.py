"""The data folder, the database and the saved roots."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator

from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks.finding import Finding
from ferrum.cli.doctor.checks.placed import elsewhere
from ferrum.client import Ferrum, FerrumError
from ferrum.client.home import private_folder
from ferrum.host.data.checking import damage_in

_LOW_BYTES = 1024**3


async def check_folder(session: Session) -> AsyncIterator[Finding]:
    home = private_folder(session.settings.home)
    try:
        with tempfile.TemporaryFile(dir=home, buffering=0) as file:
            file.write(b"ferrum")
    except OSError as error:
        remedy = "Mend that, or set FERRUM_HOME to a folder that you can write."
        yield Finding("failed", f"{home} can't be written: {error.strerror}", remedy)
        return
    free = shutil.disk_usage(home).free
    detail = f"{home} is writable, with {free / 1e9:.1f} GB free"
    yield Finding("ok", detail) if free > _LOW_BYTES else Finding("warning", detail, "Make room.")
    if sys.platform != "win32" and home.stat().st_mode & 0o077:
        remedy = f"Run `chmod 700 {shlex.quote(str(home))}`."
        yield Finding("warning", f"other users can open {home}", remedy)


async def check_database(session: Session) -> AsyncIterator[Finding]:
    settings = session.settings
    files = [] if settings.database_url else sorted(settings.home.glob("db/*.sqlite3"))
    if damaged := {file: damage for file in files if (damage := damage_in(file, "quick_check"))}:
        for file, damage in damaged.items():
            remedy = "See `ferrum data check`, or move it away to start afresh."
            yield Finding("failed", f"{file} is damaged: {damage}", remedy)
        return
    if placed := elsewhere(session, "memory"):
        yield placed
        return
    try:
        with tempfile.TemporaryDirectory() as folder:
            async with session.host() as host:
                await Ferrum(host, session.context([folder])).memory.list_episodes()
    except FerrumError as error:
        remedy = "Check FERRUM_DATABASE_URL, and that its server runs."
        yield Finding("failed", str(error), remedy if settings.database_url else "")
    else:
        yield Finding("ok", f"{'PostgreSQL' if settings.database_url else 'SQLite'} answers")


async def check_roots(session: Session) -> AsyncIterator[Finding]:
    for root in session.settings.workspace_roots:
        if os.path.isdir(os.path.expanduser(root)):
            yield Finding("ok", str(root))
        else:
            remedy = f"Run `ferrum roots remove {shlex.quote(str(root))}`."
            yield Finding("failed", f"{root} is not a folder, so servers won't start", remedy)
