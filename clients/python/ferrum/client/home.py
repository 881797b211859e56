"""The data folder, and the secret in it with which local programs prove who they are."""

import os
import secrets
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs


def data_folder(environ: Mapping[str, str] = os.environ) -> Path:
    """FERRUM_HOME, or the platform's folder for user data."""
    folder = environ.get("FERRUM_HOME") or platformdirs.user_data_path("ferrum")
    return Path(folder).expanduser().resolve()


def local_secret(home: Path) -> str:
    """The data folder's secret, made on first use. No sandboxed job can read it."""
    file = home / "secret"
    if not file.exists():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linking a finished file means that rivals agree on one secret and never read half of it.
        with tempfile.NamedTemporaryFile("w", dir=home) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(32))
            draft.flush()
            os.link(draft.name, file)
    return file.read_text()
