"""The command group. Commands exit 0 for yes, 1 for no and 2 for a wrong call."""

from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib import import_module
from itertools import takewhile
from keyword import iskeyword
from typing import Any

import click
from click.shell_completion import CompletionItem

from ferrum.cli.common.json_output import print_json_error
from ferrum.cli.summaries import GROUPS, SUMMARIES
from ferrum.core.collector import spare_the_collector

spare_the_collector()

_WANTS_JSON = "ferrum.wants_json"


class _Commands(click.Group):
    """It loads a command only to run it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            return None
        module = import_module(f"ferrum.cli.{cmd_name}{'_' if iskeyword(cmd_name) else ''}")
        if hasattr(module, "__path__"):
            module = import_module(f"{module.__name__}.command")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in SUMMARIES and not name.startswith("-") and not ctx.resilient_parsing:
            near = " or ".join(get_close_matches(name.lower(), SUMMARIES, n=2))
            remedy = f"did you mean {near}?" if near else "`ferrum help` lists them"
            ctx.fail(f"there is no command {name!r}; {remedy}")
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A call that doesn't parse has only its words to go by.
        ctx.meta[_WANTS_JSON] = "--json" in takewhile(lambda word: word != "--", args)
        with _failures_as_json(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _failures_as_json(ctx):
            return super().invoke(ctx)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        # Click's own would load every command for its help.
        names = [name for name in SUMMARIES if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=SUMMARIES[name]) for name in names] + options

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(heading, ", ".join(names)) for heading, names in GROUPS.items()])


@contextmanager
def _failures_as_json(ctx: click.Context) -> Iterator[None]:
    """Those that click goes on to report. `with_session` reports the others."""
    try:
        yield
    except (click.ClickException, click.Abort) as error:
        if ctx.meta[_WANTS_JSON]:
            print_json_error(
                "aborted" if isinstance(error, click.Abort) else error.format_message()
            )
        raise


@click.group(
    "ferrum",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="`ferrum help` says what each does, and `ferrum help COMMAND` explains one.",
)
@click.version_option(package_name="ferrum-platform", prog_name="ferrum")
def main() -> None:
    """Ferrum gives coding agents their tools, and checks that "done" is true."""
