"""One real job, which tries what a sandbox must allow and what it must stop."""

import socket
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks.finding import Finding
from ferrum.cli.doctor.checks.placed import elsewhere
from ferrum.client import Ferrum
from ferrum.client.home import private_folder

# It prints the name of each attempt that worked.
_JOB = """
import socket, sys

outside, private, port = sys.argv[1:]
attempts = {
    "read the workspace": lambda: open("given").read(),
    "write in the workspace": lambda: open("made", "w").close(),
    "read other files": lambda: open(outside).read(),
    "read the data folder": lambda: open(private).read(),
    "use the network": lambda: socket.create_connection(("127.0.0.1", int(port)), 5).close(),
}
for name, attempt in attempts.items():
    try:
        attempt()
    except OSError:
        continue
    print(name)
try:
    open(outside, "a").write("changed")
except OSError:
    pass
"""
_NEEDED = ("read the workspace", "write in the workspace")
_REMEDY = "Set FERRUM_SANDBOX to another sandbox, and report this."


async def check(session: Session) -> AsyncIterator[Finding]:
    if placed := elsewhere(session, "runner"):
        yield placed
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.NamedTemporaryFile(dir=private_folder(session.settings.home)) as private,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        workspace, outside = Path(folder, "workspace"), Path(folder, "outside")
        workspace.mkdir()
        for file in (workspace / "given", outside):
            file.touch()
        targets = [str(outside), private.name, str(listener.getsockname()[1])]
        async with session.host() as host:
            runner = Ferrum(host, session.context([workspace])).runner
            job = await runner.run_command(argv=["python3", "-c", _JOB, *targets])
        worked = job.stdout.splitlines()
        # A write may succeed in the job's own view, so what counts is whether it arrived here.
        if outside.read_text():
            worked.append("write other files")
        if (workspace / "made").exists():
            worked.append("change the workspace unasked")

    if job.rule:
        remedy = "Allow python3 in policy.toml while you run this check."
        yield Finding("warning", f"the sandbox wasn't tried, because of {job.rule}", remedy)
        return
    if job.isolation == "unconfined":
        remedy = "Unset FERRUM_SANDBOX, and remove `sandbox` from policy.toml."
        yield Finding("warning", "jobs run unconfined, and can do all that you can", remedy)
        return
    if not job.HasField("exit_code") or job.exit_code:
        cause = job.message or job.stderr.strip().rpartition("\n")[2]
        yield Finding("failed", f"a job under {job.isolation} didn't run: {cause}", _REMEDY)
        return
    faults = [f"can't {act}" for act in _NEEDED if act not in worked]
    # A job's result states the network as a gap exactly when the policy allows it.
    has_network = any(gap.startswith("using the network") for gap in job.isolation_gaps)
    allowed = (*_NEEDED, "use the network") if has_network else _NEEDED
    faults += [f"can {act}" for act in worked if act not in allowed]
    if faults:
        yield Finding("failed", f"a job under {job.isolation} {', '.join(faults)}", _REMEDY)
        return
    closed = " or the data folder" if has_network else ", the data folder or the network"
    yield Finding(
        "ok",
        f"a job under {job.isolation} can use its workspace, and can't reach other files{closed}",
    )
    if job.isolation_gaps:
        remedy = (
            "Bubblewrap has fewer gaps; install it and allow user namespaces."
            if job.isolation == "landlock"
            else "See docs/sandboxes.md for the other sandboxes, and policy.toml for the network."
        )
        gaps = "; ".join(job.isolation_gaps)
        yield Finding("warning", f"what {job.isolation} can't stop here: {gaps}", remedy)
