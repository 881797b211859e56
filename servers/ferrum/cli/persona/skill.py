"""`ferrum persona skill`."""

import click

from ferrum.api.persona.v1.persona_client import PersonaClient
from ferrum.cli.common.options import page_options
from ferrum.cli.common.paging import gathered, say_more
from ferrum.cli.persona import view
from ferrum.cli.persona.calls import COUNT, Answer, as_person, namespace_option


@click.group("skill")
def command() -> None:
    """Report on a skill, read its feedback, and have it revised."""


@command.command()
@click.argument("name")
@click.argument("outcome", type=click.Choice(["success", "failure"], case_sensitive=False))
@click.argument("comment", default="")
@namespace_option
@as_person
async def report(
    persona: PersonaClient, name: str, outcome: str, comment: str, namespace: str
) -> Answer:
    """Record how the version in force did."""
    recorded = await persona.record_feedback(
        name=name, namespace=namespace, success=outcome == "success", comment=comment
    )
    words = f"Version {recorded.version}: {view.tally(recorded.tally)}."
    if recorded.drafted_version:
        words += (
            f"\nVersion {recorded.drafted_version} is drafted; see `ferrum persona pending`. "
            "`ferrum persona skill revise` has a model rewrite it."
        )
    return recorded, words


@command.command()
@click.argument("name")
@page_options(20, 10**9)
@namespace_option
@as_person
async def feedback(
    persona: PersonaClient, name: str, limit: int, page_token: str, namespace: str
) -> Answer:
    """Show the latest feedback."""
    listed = await gathered(
        persona.list_feedback, limit, page_token, name=name, namespace=namespace
    )
    say_more(listed)
    return listed, "\n".join(map(view.feedback, listed.feedback)) or "There is no feedback yet."


@command.command()
@click.argument("name")
@click.option("--failure-threshold", type=float, metavar="SHARE", help="0 to 1; 1 never drafts.")
@click.option("--min-attempts", type=COUNT, metavar="N", help="The outcomes to wait for.")
@namespace_option
@as_person
async def configure(
    persona: PersonaClient,
    name: str,
    failure_threshold: float | None,
    min_attempts: int | None,
    namespace: str,
) -> Answer:
    """Set when a revision is drafted."""
    configured = await persona.configure_skill(
        name=name,
        namespace=namespace,
        failure_threshold=failure_threshold,
        min_attempts=min_attempts,
    )
    return configured, view.thresholds(configured.skill)


@command.command()
@click.argument("name")
@namespace_option
@as_person
async def revise(persona: PersonaClient, name: str, namespace: str) -> Answer:
    """Draft a revision from the failures now, with the model if it is ready."""
    drafted = await persona.draft_revision(name=name, namespace=namespace)
    return drafted, view.proposal(drafted.proposal)
