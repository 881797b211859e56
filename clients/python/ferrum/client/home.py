"""The data folder, and the secret in it with which local programs prove who they are."""

import json
import os
import secrets
import shutil
import tempfile
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

import platformdirs

from ferrum.client.errors import PreconditionError

_MAX_LOG_BYTES = 5 * 1024 * 1024


def data_folder(environ: Mapping[str, str] = os.environ) -> Path:
    """FERRUM_HOME, or the platform's folder for user data."""
    folder = environ.get("FERRUM_HOME") or platformdirs.user_data_path("ferrum")
    return Path(folder).expanduser().resolve()


def private_folder(home: Path, name: str = "") -> Path:
    """The data folder, or a folder in it, made on first use for its owner alone."""
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise PreconditionError(
            f"can't make the data folder {home / name}: {error.strerror}; "
            "set FERRUM_HOME to a folder that you can write"
        ) from error
    return home / name


def policy_file(home: Path) -> Path:
    """It is in the data folder because no tool and no job can reach that."""
    return home / "policy.toml"


def variables_for_jobs(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that the policy lets the jobs of any repository have. No other leaves here."""
    try:
        saved = policy_file(data_folder(environ)).read_bytes()
        policy = tomllib.loads(saved.decode(json.detect_encoding(saved), errors="replace"))
        tables = [policy, *policy.get("repository", {}).values()]
        listed = [table.get("variables", []) for table in tables]
        patterns = [one for some in listed for one in ([some] if isinstance(some, str) else some)]
        return {k: v for k, v in environ.items() if any(fnmatchcase(k, p) for p in patterns)}
    except (OSError, ValueError, TypeError, AttributeError, RecursionError):
        return {}  # the runner says what is wrong with the file


class DaemonFiles:
    """Where a data folder's daemon and its clients meet."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "daemon"
        self.lock = self.folder / "lock"
        self.address = self.folder / "address"
        self.log = self.folder / "log"

    def rotate_log(self) -> None:
        """The file is emptied in place, since a daemon may be appending to it."""
        if self.log.exists() and self.log.stat().st_size > _MAX_LOG_BYTES:
            shutil.copyfile(self.log, self.log.with_suffix(".old"))
            os.truncate(self.log, 0)


def local_secret(home: Path) -> str:
    """The data folder's secret, made on first use. No sandboxed job can read it."""
    return written_once(home / "secret", secrets.token_urlsafe(32))


def written_once(file: Path, text: str) -> str:
    """What a file at the top of the data folder holds, which is `text` if there was none."""
    if not file.exists():
        private_folder(file.parent)
        # Linking a finished file means that rivals agree on one text and never read half of it.
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
            draft.write(text)
            draft.flush()
            os.fsync(draft)
            os.link(draft.name, file)
    return file.read_text()
