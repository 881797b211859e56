"""`ferrum persona log`."""

import click

from ferrum.api.persona.v1.persona_client import PersonaClient
from ferrum.cli import persona_view as view
from ferrum.cli.persona_calls import Answer, as_person, limit_option, namespace_option, pages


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
@limit_option
@namespace_option
@as_person
async def search(persona: PersonaClient, query: str, limit: int, namespace: str) -> Answer:
    """Search the log, or without QUERY show its latest entries."""
    found = await pages(persona.search_interactions, limit, query=query, namespace=namespace)
    if found.note:
        click.echo(f"Note: {view.plain(found.note)}", err=True)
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
