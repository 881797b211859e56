"""Runs of a base's tests, kept so that the next verification against it needn't repeat them."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from ferrum.api.coding.v1.testing_pb2 import RunTestsResponse
from ferrum.client import CallContext
from ferrum.client.version import version
from ferrum.core.settings import Settings
from ferrum.core.workspace import find_program

MAX_KEPT = 64
MAX_AGE_SECONDS = 24 * 3600

# Installing or removing a package changes these.
_TOOLCHAINS = ("*env/lib/*/site-packages", "node_modules", "*/node_modules", "*/*/node_modules")


class Baselines:
    """Only a cache: what is missing or damaged is run again."""

    def __init__(self, settings: Settings, checkout: Path, context: CallContext) -> None:
        self._folder = settings.folder("baselines")
        places = [place for pattern in _TOOLCHAINS for place in checkout.glob(pattern)]
        if environment := context.environment.get("VIRTUAL_ENV"):
            places += Path(environment).glob("lib/*/site-packages")
        programs = (find_program(name, context) for name in ("node", "go"))
        places += [Path(program).resolve() for program in programs if program]
        stamps = [(place, _stamp(place)) for place in (*places, settings.home / "policy.toml")]
        variables = [sorted(one.items()) for one in (context.environment, context.variables)]
        # A run names its job, which only the same caller can see and replay.
        caller = context.principal, context.sandbox, variables
        self._setting = repr((version(), checkout, caller, sorted(stamps)))

    def get(self, tree: str) -> RunTestsResponse | None:
        with suppress(OSError, DecodeError):
            if time.time() - (file := self._file(tree)).stat().st_mtime < MAX_AGE_SECONDS:
                run = RunTestsResponse.FromString(file.read_bytes())
                return run if run.results else None
        return None

    def put(self, tree: str, run: RunTestsResponse) -> None:
        with suppress(OSError):
            draft = self._file(tree).with_suffix(f".{os.getpid()}")
            draft.write_bytes(run.SerializeToString())
            draft.replace(self._file(tree))
            for old in sorted(self._folder.iterdir(), key=_stamp)[:-MAX_KEPT]:
                old.unlink()

    def _file(self, tree: str) -> Path:
        return self._folder / hashlib.sha256(os.fsencode(tree + self._setting)).hexdigest()


def _stamp(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0
