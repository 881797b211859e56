"""The `ferrum payments` commands with which a person allows spending, and watches it."""

import time
from collections.abc import Iterator

import click

from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.cli.job_view import say
from ferrum.cli.memory_options import TEXT
from ferrum.cli.payments_keys import sealed_key, unlock
from ferrum.cli.payments_options import at_a_terminal, payments
from ferrum.cli.session import Session, json_option, with_session
from ferrum.cli.tables import table
from ferrum.cli.usage_options import show
from ferrum.client import to_json
from ferrum.services.payments.ap2.refusal import quoted
from ferrum.services.payments.terms import Draft
from ferrum.services.payments.wallet import check_state

_page_option = click.option("--page", type=TEXT, default="", help="Go on where a list ended.")


@click.command("list")
@click.argument("id", type=TEXT, default="")
@_page_option
@json_option
@with_session
async def list_(session: Session, id: str, page: str, as_json: bool) -> None:
    """List the mandates, or show one's terms."""
    async with payments(session) as client:
        listed = await client.list_mandates(id=id, page_token=page)
    rows = [[m.id, to_json(m)["state"], m.purpose, str(m.uses), _spent(m)] for m in listed.mandates]
    lines = [*table(["id", "state", "purpose", "uses", "spent"], rows, texts=3)]
    lines += listed.mandates[0].summary if id else _more(listed.next_page_token)
    show(listed, as_json, lines if rows else ["No mandate has been proposed."])


@click.command()
@click.argument("id", type=TEXT)
@json_option
@with_session
async def approve(session: Session, id: str, as_json: bool) -> int:
    """Read a proposal's terms, and sign them with your passphrase."""
    at_a_terminal("sign a mandate")
    async with payments(session) as client:
        (mandate,) = (await client.list_mandates(id=id)).mandates
        check_state(mandate, pb.MANDATE_STATE_PROPOSED)
        file = await sealed_key(session, client)
        # The words come from the very objects that are signed, and not from the server.
        draft = Draft.of(mandate.proposal, mandate.holder_jwk, int(time.time()))
        why = f"{quoted(mandate.proposed_by)} gives as its reason: {quoted(mandate.purpose)}"
        say([why, "", *draft.describe(), ""], err=True)
        if offer := mandate.proposal.checkout_jwt:
            (part,) = (await client.inspect_token(token=offer)).parts
            say([f"WARNING about the checkout: {problem}." for problem in part.problems], err=True)
        if not click.confirm("Sign this?", err=True):
            show(mandate, as_json, [f"Nothing was signed. `ferrum payments reject {id}` says no."])
            return 1
        checkout, payment = draft.sign(unlock(file))
        done = await client.decide_mandate(id=id, approve=True, checkout=checkout, payment=payment)
    show(done.mandate, as_json, [f"Signed. `ferrum payments revoke {id}` takes it back."])
    return 0


@click.command()
@click.argument("id", type=TEXT)
@click.option("--reason", type=TEXT, default="", help="For the agent to read.")
@json_option
@with_session
async def reject(session: Session, id: str, reason: str, as_json: bool) -> None:
    """Say no to a proposal."""
    async with payments(session) as client:
        done = await client.decide_mandate(id=id, approve=False, reason=reason)
    show(done.mandate, as_json, [f"{id} is rejected."])


@click.command()
@click.argument("id", type=TEXT)
@json_option
@with_session
async def revoke(session: Session, id: str, as_json: bool) -> None:
    """End a mandate or a key for good.

    Nothing more is closed or accepted here. A chain that is out already holds at other verifiers
    until it expires.
    """
    async with payments(session) as client:
        done = await client.revoke(id=id)
    show(done, as_json, [f"The {done.kind} {id} is revoked."])


@click.command()
@_page_option
@json_option
@with_session
async def ledger(session: Session, page: str, as_json: bool) -> None:
    """List what was closed and accepted here. With --json, the chains and receipts too."""
    async with payments(session) as client:
        listed = await client.list_entries(page_token=page)
    rows = [
        [
            f"{e.recorded_at.ToDatetime():%Y-%m-%d %H:%M}",
            to_json(e)["family"],
            e.state,
            f"{e.amount} {e.currency}",
        ]
        for e in listed.entries
    ]
    lines = [
        *table(["time (UTC)", "of", "state", "amount"], rows, 3),
        *_more(listed.next_page_token),
    ]
    show(listed, as_json, map(str.rstrip, lines) if rows else ["The ledger is empty."])


def _spent(mandate: pb.Mandate) -> str:
    return f"{mandate.spent} {mandate.currency}"


def _more(token: str) -> Iterator[str]:
    if token:
        yield f"There are more: --page {token}"
