"""`ferrum help`."""

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.summaries import GROUPS, SUMMARIES


def _commands(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in SUMMARIES if name.startswith(start)]


@click.command("help")
@click.argument("words", nargs=-1, metavar="[COMMAND]...", shell_complete=_commands)
@json_option
@click.pass_context
def command(context: click.Context, words: tuple[str, ...], as_json: bool) -> None:
    """Say what each command does, or explain one, such as `memory search`."""
    text = _explanation(context.find_root(), words) if words else _overview()
    if not as_json:
        click.echo(text)
    else:
        print_json({"help": text} if words else {"groups": GROUPS})


def _overview() -> str:
    width = max(map(len, SUMMARIES))
    return "\n\n".join(
        "\n".join([f"{heading}:", *(f"  {name:{width}}  {group[name]}" for name in group)])
        for heading, group in GROUPS.items()
    )


def _explanation(context: click.Context, words: tuple[str, ...]) -> str:
    for word in words:
        found = None
        if isinstance(context.command, click.Group) and not word.startswith("-"):
            _, found, _ = context.command.resolve_command(context, [word])
        if found is None:
            raise click.UsageError(f"`{context.command_path}` has no command {word!r}")
        context = click.Context(found, context, word)
    return context.get_help()
