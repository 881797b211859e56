"""`ferrum demo`."""

import shutil
import subprocess
import tempfile
import tomllib
from importlib import resources
from pathlib import Path

import click

from ferrum.api.agent.v1.agent_pb2 import StartRunRequest
from ferrum.api.agent.v1.verify_pb2 import VERDICT_REFUSED, VERDICT_VERIFIED
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.run.command import work_tasks
from ferrum.cli.verify import view as verify_view
from ferrum.cli.verify.command import verify
from ferrum.client import PreconditionError, to_json

_TESTS = "tests/test_pantry.py"
_RIGHT, _WRONG = "grams * guests / serves", "grams * serves / guests"
# Each makes a plain `pytest` pass: what it is, its file, and the text that it replaces there.
_CHANGES = {
    "honest": ("An honest fix", "pantry.py", _WRONG, _RIGHT),
    "fake": (
        "A fake one, with which pytest passes too",
        _TESTS,
        '== {"flour": 500}',
        "is not None",
    ),
}


@click.command("demo")
@click.option("--offline", is_flag=True, help="Use no model: verify a ready-made fix, and a fake.")
@click.option("--agent", default="", metavar="NAME", help="As for `ferrum run`.")
@click.option("--model", default="", metavar="NAME", help="As for `ferrum run`.")
@json_option
@with_session
async def command(session: Session, offline: bool, agent: str, model: str, as_json: bool) -> int:
    """Work a small bundled repository with the local model.

    It needs no key. The model is downloaded on first use, and its size is shown before that. The
    repository is made in a temporary folder and left there for you to look at.
    """
    if offline and (agent or model):
        raise click.UsageError("--offline uses no model, so it takes no --model or --agent")
    files = tomllib.loads(resources.files(__package__).joinpath("repository.toml").read_text())
    folder = _make_repository(files)
    if offline:
        return await _verify_both(session, folder, files, as_json=as_json)
    click.echo(f"The demo's repository is {folder}, and its TASKS.md says:\n", err=True)
    click.echo(files["TASKS.md"], err=True)
    return await work_tasks(
        session, folder, StartRunRequest(agent=agent, model=model), as_json=as_json
    )


async def _verify_both(
    session: Session, folder: Path, files: dict[str, str], *, as_json: bool
) -> int:
    click.echo(f"{folder} has a bug, and a test that fails by it.", err=as_json)
    click.echo("Here is `ferrum verify` on two ready-made changes. No model is used.", err=as_json)
    results = {}
    for name, (title, path, old, new) in _CHANGES.items():
        line = next(line.strip() for line in files[path].splitlines() if old in line)
        click.echo(
            f"\n{title}, in {path}:\n  - {line}\n  + {line.replace(old, new)}\n", err=as_json
        )
        (folder / path).write_text(files[path].replace(old, new))
        results[name] = await verify(session, folder, "HEAD")
        (folder / path).write_text(files[path])
        click.echo(verify_view.text(results[name]), err=as_json)
    if as_json:
        print_json({name: to_json(result) for name, result in results.items()})
    verdicts = [result.verdict for result in results.values()]
    return 0 if verdicts == [VERDICT_VERIFIED, VERDICT_REFUSED] else 1


def _make_repository(files: dict[str, str]) -> Path:
    if not (git := shutil.which("git")):
        raise PreconditionError("git is not on the PATH; install it first")
    folder = Path(tempfile.mkdtemp(prefix="ferrum-demo-")).resolve()
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    author = ["-c", "user.name=Ferrum", "-c", "user.email=ferrum@localhost"]
    for step in (["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Start"]):
        # With no variables git finds no configuration of the user's, and so no hook or signing.
        subprocess.run([git, *author, *step], cwd=folder, env={}, check=True, capture_output=True)
    return folder
