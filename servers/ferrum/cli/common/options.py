"""The options that mean the same in every command."""

from collections.abc import Callable, Iterable, Mapping

import click
from click.shell_completion import CompletionItem

from ferrum.cli.common.parameters import TEXT

Work = Callable[..., None]
Decorator = Callable[[Work], Work]


def stacked(*options: Decorator) -> Decorator:
    """Several options as one decorator. Help lists them in this order."""

    def decorate(work: Work) -> Work:
        for option in reversed(options):
            work = option(work)
        return work

    return decorate


def complete_folder(
    context: click.Context, option: click.Parameter, start: str
) -> list[CompletionItem]:
    return [CompletionItem(start, type="dir")]


def limit_option(default: int, most: int) -> Decorator:
    return click.option(
        "--limit",
        type=click.IntRange(1, most),
        default=default,
        show_default=True,
        metavar="N",
        help="The most to show.",
    )


def page_options(default: int, most: int) -> Decorator:
    """For a listing, which ends with `paging.say_more`."""
    token = click.option(
        "--page-token", type=TEXT, default="", metavar="TOKEN", help="Go on where a page ended."
    )
    return stacked(limit_option(default, most), token)


def refuse_empty(given: Mapping[str, object]) -> None:
    """For options where a script's `--run "$UNSET"` mustn't count as none being given."""
    for name, value in given.items():
        if value == "":
            raise click.UsageError(f"--{name.replace('_', '-')} is empty; give it or leave it out")


def listed_names(lists: Iterable[str]) -> list[str]:
    """The names in `--by a,b --by c`, each once."""
    return list(dict.fromkeys(" ".join(lists).lower().replace(",", " ").split()))


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
root_option = click.option(
    "--root", metavar="DIR", shell_complete=complete_folder, help="Another repository."
)
roots_option = click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="DIR",
    shell_complete=complete_folder,
    help="A folder that tools may work in; repeat for more. "
    "[default: FERRUM_WORKSPACE_ROOTS, else those of `ferrum roots`, else the working folder]",
)
namespace_option = click.option(
    "-n", "--namespace", type=TEXT, default="", metavar="NAME", help="A shared namespace."
)
request_id_option = click.option(
    "--request-id", type=TEXT, metavar="ID", help="Makes a retry safe: one ID submits only once."
)
