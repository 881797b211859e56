"""Models, pulls and replies on the terminal."""

import sys
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager

import click
from rich import filesize, progress
from rich.console import Console

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.cli.common.formats import dollars
from ferrum.cli.common.output import harmless
from ferrum.client.fields import enum_names

size = filesize.decimal

_ENDINGS = {
    pb.STOP_REASON_MAX_TOKENS: "The reply is unfinished: it reached --max-tokens or the context.",
    pb.STOP_REASON_REFUSAL: "The model declined to go on.",
}


def needs(model: pb.DescribeModelResponse) -> str:
    download = size(model.download_bytes) if model.download_bytes else "nothing"
    return f"{model.model}: {download} to download, and about {size(model.disk_bytes)} on disk."


async def watch(steps: AsyncGenerator[pb.PullModelResponse, None]) -> None:
    """See a pull through, with a bar for each stage if standard error is a terminal."""
    bars = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, quiet=not sys.stderr.isatty()),
        transient=True,
    )
    stages: dict[str, progress.TaskID] = {}
    with bars:
        async with aclosing(steps):
            async for step in steps:
                if step.stage not in stages:
                    stages[step.stage] = bars.add_task(step.stage, total=step.total_bytes)
                bars.update(stages[step.stage], completed=step.done_bytes)


def listing(listed: pb.ListModelsResponse) -> Iterator[str]:
    if not listed.models:
        yield "No model is ready; `ferrum model pull` gets the configured one."
    names = max((len(model.name) for model in listed.models), default=0)
    tiers = max((len(model.tier) for model in listed.models), default=0)
    for model in listed.models:
        place = "hosted" if model.hosted else size(model.disk_bytes) if model.disk_bytes else ""
        row = f"{model.name:{names}}  {model.tier:{tiers}}  {place:>9}"
        yield f"{row}  loaded" if model.loaded else row.rstrip()
    yield "\nRoutes:"
    for route in listed.routes:
        purpose = enum_names(pb.Purpose.DESCRIPTOR)[route.purpose] if route.purpose else "default"
        yield f"  {purpose:10}  {', then '.join(route.models)}"


@contextmanager
def typing() -> Iterator[Callable[[str], None]]:
    """Writes a reply's pieces with no escape code among them, and ends its last line."""
    written = "\n"

    def write(text: str) -> None:
        nonlocal written
        if text := harmless(text.replace("\r", "")):
            written = text
            click.echo(text, nl=False)

    try:
        yield write
    finally:
        if not written.endswith("\n"):
            click.echo()


def about(reply: pb.GenerateResponse) -> Iterator[str]:
    yield from (f"Failed first: {failure}" for failure in reply.failures)
    if reply.stop_reason in _ENDINGS:
        yield _ENDINGS[reply.stop_reason]
    usage = reply.usage
    read = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
    cost = dollars(reply.cost) if reply.HasField("cost") else "no known price"
    yield f"[{reply.model} on {reply.tier}: {read} tokens in, {usage.output_tokens} out, {cost}]"
