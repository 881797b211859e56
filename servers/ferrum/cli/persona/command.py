"""`ferrum persona`: assets, and the decisions on them."""

from pathlib import Path

import click

from ferrum.api.persona.v1.persona_client import PersonaClient
from ferrum.cli.common.paging import gathered
from ferrum.cli.persona import log as persona_log
from ferrum.cli.persona import skill as persona_skill
from ferrum.cli.persona import view
from ferrum.cli.persona.calls import COUNT, KIND, KINDS, Answer, as_person, namespace_option
from ferrum.client import InvalidArgumentError
from ferrum.core.text import read_document

_kind = click.argument("kind", type=KIND, metavar="KIND")
_name = click.argument("name")
_reason = click.option("--reason", default="", help="Why, for the record.")


@click.group("persona", commands=[persona_log.command, persona_skill.command])
def command() -> None:
    """See preferences, prompts and skills, and approve what agents propose.

    KIND is profile, preference, prompt or skill.
    """


@command.command()
@as_person
async def pending(persona: PersonaClient) -> Answer:
    """Show what waits for a decision, with what it would change."""
    listed = await gathered(persona.list_proposals)
    advice = "Decide with `ferrum persona approve DIGEST` or `ferrum persona reject DIGEST`."
    shown = [*map(view.proposal, listed.proposals), advice]
    return listed, "\n\n".join(shown) if listed.proposals else "Nothing waits for a decision."


@command.command()
@click.argument("digest")
@_reason
@as_person
async def approve(persona: PersonaClient, digest: str, reason: str) -> Answer:
    """Put in force the exact words that `pending` showed under DIGEST."""
    decided = await persona.decide(digest=digest, approve=True, reason=reason)
    return decided, view.standing(decided.asset)


@command.command()
@click.argument("digest")
@_reason
@as_person
async def reject(persona: PersonaClient, digest: str, reason: str) -> Answer:
    """Turn down the proposal that `pending` showed under DIGEST."""
    decided = await persona.decide(digest=digest, approve=False, reason=reason)
    return decided, view.standing(decided.asset)


@command.command("set")
@_kind
@_name
@click.argument("text", required=False)
@click.option("--file", type=click.Path(path_type=Path), help="Read the text from this file.")
@click.option("--description", help="One line on when it applies.")
@click.option("--said-by", default="", metavar="WHO", help="Who said so.")
@namespace_option
@as_person
async def set_(
    persona: PersonaClient,
    kind: str,
    name: str,
    text: str | None,
    file: Path | None,
    description: str | None,
    said_by: str,
    namespace: str,
) -> Answer:
    """Write a version of your own, which is in force at once."""
    if (text is None) == (file is None):
        raise InvalidArgumentError("give either the text or --file")
    stored = await persona.set_asset(
        kind=KINDS[kind],
        name=name,
        namespace=namespace,
        text=read_document(file) if file else text or "",
        description=description,
        said_by=said_by,
    )
    return stored, view.standing(stored.asset)


@command.command("list")
@click.argument("kind", type=KIND, metavar="[KIND]", required=False)
@namespace_option
@as_person
async def list_(persona: PersonaClient, kind: str | None, namespace: str) -> Answer:
    """Show what is in force, and where it came from."""
    listed = await gathered(persona.list_assets, kind=kind and KINDS[kind], namespace=namespace)
    empty = 'Nothing is in force. Try: ferrum persona set preference tests "Use pytest."'
    return listed, "\n\n".join(map(view.entry, listed.assets)) or empty


@command.command()
@_kind
@_name
@click.option("--version", type=COUNT, metavar="N", help="Which.  [default: the one in force]")
@namespace_option
@as_person
async def show(
    persona: PersonaClient, kind: str, name: str, version: int | None, namespace: str
) -> Answer:
    """Show one version, and the history of them all."""
    found = await persona.get_asset(
        kind=KINDS[kind],
        name=name,
        namespace=namespace,
        version=version or 0,
        include_unapproved=True,
    )
    return found, f"{view.entry(found.asset)}\n\n{view.history(found)}"


@command.command()
@_kind
@_name
@click.option(
    "--from", "old", type=COUNT, metavar="N", help="The old one.  [default: what --to replaces]"
)
@click.option(
    "--to", "new", type=COUNT, metavar="N", help="The new one.  [default: the version in force]"
)
@namespace_option
@as_person
async def diff(
    persona: PersonaClient, kind: str, name: str, old: int | None, new: int | None, namespace: str
) -> Answer:
    """Compare two versions."""
    compared = await persona.diff_versions(
        kind=KINDS[kind],
        name=name,
        namespace=namespace,
        from_version=old or 0,
        to_version=new or 0,
        include_unapproved=True,
    )
    return compared, view.diff(compared.diff)


@command.command()
@_kind
@_name
@click.option("--to", "version", type=COUNT, metavar="N", help="Which.  [default: the one before]")
@namespace_option
@as_person
async def rollback(
    persona: PersonaClient, kind: str, name: str, version: int | None, namespace: str
) -> Answer:
    """Put an earlier approved version back in force."""
    restored = await persona.roll_back(
        kind=KINDS[kind], name=name, namespace=namespace, version=version or 0
    )
    return restored, view.standing(restored.asset)


@command.command()
@_kind
@_name
@namespace_option
@as_person
async def remove(persona: PersonaClient, kind: str, name: str, namespace: str) -> Answer:
    """Erase something for good, with all its versions and feedback."""
    removed = await persona.remove_asset(kind=KINDS[kind], name=name, namespace=namespace)
    return removed, f"The {kind} {view.plain(name)} is removed.{view.remains(removed.erased)}"


@command.command()
@click.argument("task")
@click.option(
    "--max-tokens", type=COUNT, metavar="N", help="The most that it may take.  [default: 4000]"
)
@namespace_option
@as_person
async def context(
    persona: PersonaClient, task: str, max_tokens: int | None, namespace: str
) -> Answer:
    """Print what an agent would be told before TASK."""
    built = await persona.build_context(task=task, max_tokens=max_tokens, namespace=namespace)
    for item in built.left_out:
        click.echo(view.plain(f"Left out: {item.kind} {item.name}, {item.tokens} tokens"), err=True)
    return built, "\n".join(map(view.plain, built.text.split("\n")))
