import json
import secrets
import shlex
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from ferrum.client import Ferrum
from ferrum.client.home import private_folder
from ferrum.services.runner.sandboxes import landlock
from ferrum.services.runner.sandboxes.base import UnusableError
from ferrum.services.runner.sandboxes.bubblewrap import Bubblewrap
from tests.services.runner.support import stub_bwrap
from tests.support import require, require_program, write_files


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    """A temporary folder with a short path, which holds only this test's jobs."""
    # It asks for tmp_path so that pytest settles on its own temporary folder first.
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.fixture(params=["bubblewrap", "landlock"])
def variant(request):
    """Each back end. A test may ask for "bubblewrap-copy", which has no overlays, or for
    "landlock-bare", which has no user namespaces."""
    return request.param


@pytest.fixture
def confined(variant, context, workspace, tmp_path, monkeypatch):
    """A context whose jobs get the variant."""
    context = replace(context, sandbox=variant.partition("-")[0])
    if context.sandbox not in ("bubblewrap", "landlock"):
        return context
    try:
        if context.sandbox == "bubblewrap":
            sandbox = Bubblewrap.probe(bwrap := require_program("bwrap"), workspace)
        else:
            sandbox = landlock.Landlock.probe()
    except UnusableError as error:
        require(False, f"a sandbox: {error}")
    if variant == "bubblewrap":
        require(sandbox.overlays, "bubblewrap 0.11 or later, for overlays")
    if variant == "bubblewrap-copy":
        old = f'case "$*" in *--overlay-src*) exit 1;; esac\nexec {shlex.quote(bwrap)} "$@"'
        return stub_bwrap(context, tmp_path, old)
    if variant == "landlock":
        require(sandbox.namespaces, "user namespaces")
    if variant == "landlock-bare":
        monkeypatch.setattr(landlock, "_ask_kernel", lambda: (sandbox.abi, False))
    return context


@pytest.fixture
def ferrum(dispatcher, context):
    """In this process alone. The tests to which the channel matters take `on_each_channel`."""
    return Ferrum(dispatcher, context)


@pytest.fixture
def nap():
    """A time to sleep, by which the test's processes can be told from all others."""
    return f"900.{secrets.randbelow(10**12)}"


@pytest.fixture
def runner(dispatcher, confined):
    return Ferrum(dispatcher, confined).runner


@pytest.fixture
def sh(runner):
    async def run(script, *arguments, **options):
        argv = ["sh", "-c", script, "sh", *map(str, arguments)]
        return await runner.run_command(argv=argv, **options)

    return run


@pytest.fixture
def python(runner):
    async def run(source, *arguments, **options):
        argv = ["python", "-c", source, *map(str, arguments)]
        return await runner.run_command(argv=argv, **options)

    return run


@pytest.fixture
def allow(home):
    """Writes the policy file."""

    def write(**keys):
        lines = [f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items()]
        write_files(private_folder(home), {"policy.toml": "".join(lines)})

    return write
