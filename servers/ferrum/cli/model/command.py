"""`ferrum model`."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import click

from ferrum.api.inference.v1.inference_client import InferenceClient
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say, show
from ferrum.cli.common.session import Session, cancel_on_signals, with_session
from ferrum.cli.model import view
from ferrum.cli.model.chat import Chat, first_message
from ferrum.client import CallContext, Ferrum, FerrumError, InvalidArgumentError, to_json


@click.group("model")
def command() -> None:
    """Pull, list and remove local models, and chat with any model."""


@command.command()
@click.argument("name", default="")
@click.option("--dry-run", is_flag=True, help="Only say what it would take.")
@json_option
@with_session
async def pull(session: Session, name: str, dry_run: bool, as_json: bool) -> None:
    """Download a model, and convert it if need be.

    NAME is a Hugging Face id, one with a quantization such as OWNER/NAME:Q8_0, or a folder of
    safetensors. The default is the configured model. A pull that was stopped goes on from there.
    """
    cancel_on_signals()
    async with _inference(session, session.context([])) as inference:
        model = await inference.describe_model(model=_named(name))
        if model.hosted:
            raise InvalidArgumentError(f"{model.model} is hosted; name a local model to pull")
        if not model.ready:
            say([view.needs(model)], err=as_json or not dry_run)
        if not dry_run:
            await view.watch(inference.pull_model(model=model.model))
            model = await inference.describe_model(model=model.model)
    if as_json:
        print_json(to_json(model))
    elif model.ready:
        say([f"{model.model} is ready for {model.tier}."])


@command.command("list")
@json_option
@with_session
async def list_(session: Session, as_json: bool) -> None:
    """List the models that can answer now, and which of them each purpose goes to."""
    async with _inference(session, session.context([])) as inference:
        listed = await inference.list_models()
    show(listed, as_json, view.listing(listed))


@command.command()
@click.argument("name")
@json_option
@with_session
async def remove(session: Session, name: str, as_json: bool) -> None:
    """Delete what Ferrum downloaded and converted for a model.

    Your own folders and files stay, and so do other programs' downloads.
    """
    if not name.strip():
        raise InvalidArgumentError("name the model to remove; see `ferrum model list`")
    async with _inference(session, session.operator([])) as inference:
        removed = await inference.remove_model(model=_named(name))
    show(
        removed, as_json, [f"Removed {_named(name)}, which freed {view.size(removed.freed_bytes)}."]
    )


@command.command()
@click.argument("prompt", nargs=-1)
@click.option(
    "-m",
    "--model",
    default="",
    metavar="NAME",
    help="Which model.  [default: the configured model]",
)
@click.option("-s", "--system", default="", metavar="TEXT", help="Standing instructions.")
@click.option(
    "--max-tokens",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="The longest reply.  [default: 1024]",
)
@click.option(
    "--temperature",
    type=click.FloatRange(0, 2),
    metavar="T",
    help="How much replies vary.  [default: 0]",
)
@json_option
@with_session
async def chat(
    session: Session,
    prompt: tuple[str, ...],
    model: str,
    system: str,
    max_tokens: int | None,
    temperature: float | None,
    as_json: bool,
) -> None:
    """Talk with a model.

    With a PROMPT, piped text or both, it answers once. Otherwise it holds a conversation, in which
    Ctrl-C stops a reply, /new starts afresh, and Ctrl-D or /exit ends it.
    """
    converses = not (prompt or as_json) and sys.stdin.isatty()
    message = "" if converses else first_message(" ".join(prompt))
    async with _inference(session, session.context([])) as inference:
        name = _named(model)
        try:
            if not (found := await inference.describe_model(model=name)).ready:
                say([view.needs(found)], err=True)
                await view.watch(inference.pull_model(model=found.model))
        except FerrumError:
            # A route may have other models to try, and then says why this one failed.
            if name:
                raise
        talk = Chat(inference, name, system, max_tokens, temperature)
        if converses:
            await talk.converse()
            return
        cancel_on_signals()
        reply = await talk.answer(message, shown=not as_json)
    if as_json:
        print_json(to_json(reply))


@asynccontextmanager
async def _inference(session: Session, context: CallContext) -> AsyncIterator[InferenceClient]:
    async with session.host() as host:
        yield Ferrum(host, context).inference


def _named(name: str) -> str:
    """The daemon has another working folder, so a model on disk goes by its absolute path."""
    path = os.path.expanduser(name)
    is_gguf = name.lower().endswith(".gguf") and ":" not in name
    if name and (is_gguf or name[0] in ".~" or os.path.isfile(Path(path, "config.json"))):
        return os.path.abspath(path)
    return name
