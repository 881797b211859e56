"""`ferrum demo`."""

import shutil
import subprocess
import tempfile
import tomllib
from importlib import resources
from pathlib import Path

import click

from ferrum.cli.run import model_option, work_tasks
from ferrum.cli.session import Session, json_option, with_session
from ferrum.client import PreconditionError


@click.command("demo")
@model_option
@json_option
@with_session
async def command(session: Session, model: str | None, as_json: bool) -> int:
    """Work a small bundled repository with the local model.

    It needs no key. The model is downloaded on first use, and its size is shown before that. The
    repository is made in a temporary folder and left there for you to look at.
    """
    files = tomllib.loads(resources.files("ferrum.cli").joinpath("demo.toml").read_text())
    folder = _make_repository(files)
    click.echo(f"The demo's repository is {folder}, and its TASKS.md says:\n", err=True)
    click.echo(files["TASKS.md"], err=True)
    return await work_tasks(session, folder, model, as_json=as_json)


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
