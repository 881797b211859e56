"""`ferrum persona log`."""

import click

from ferrum.api.persona.v1.persona_client import PersonaClient
from ferrum.cli.common.options import page_options
from ferrum.cli.common.output import note
from ferrum.cli.common.paging import gathered, say_more
from ferrum.cli.persona import view
from ferrum.cli.persona.calls import Answer, as_person, namespace_option


@click.group("log")
def command() -> None:
    """Add to, search or forget the log of interactions."""


@command.command()
@click.argument("text")
@click.option("--said-by", default="", metavar="WHO", help="Who said it.")
@namespace_option
@as_person
async def add(persona: PersonaClient, text: str, said_by: str, namespace: str) -> Answer:
    """Log something. Unlike what agents log, it may become part of a task's context."""
    logged = await persona.log_interaction(text=text, said_by=said_by, namespace=namespace)
    return logged, logged.id


@command.command()
@click.argument("query", default="")
@page_options(20, 10**9)
@namespace_option
@as_person
async def search(
    persona: PersonaClient, query: str, limit: int, page_token: str, namespace: str
) -> Answer:
    """Search the log, or without QUERY show its latest entries."""
    found = await gathered(
        persona.search_interactions, limit, page_token, query=query, namespace=namespace
    )
    note(view.plain(found.note))
    say_more(found)
    return found, "\n".join(map(view.interaction, found.interactions)) or "Nothing was found."


@command.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="The namespace's whole log.")
@namespace_option
@as_person
async def forget(
    persona: PersonaClient, ids: tuple[str, ...], everything: bool, namespace: str
) -> Answer:
    """Erase entries for good."""
    gone = await persona.forget_interactions(ids=ids, everything=everything, namespace=namespace)
    return gone, f"Entries forgotten: {gone.forgotten}.{view.remains(gone.erased)}"
