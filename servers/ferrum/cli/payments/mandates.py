"""The `ferrum payments` commands with which a person allows spending, and watches it."""

import time
from collections.abc import Iterator, Sequence

import click

from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1.payments_client import PaymentsClient
from ferrum.cli.common.formats import when
from ferrum.cli.common.interrupts import interruptible
from ferrum.cli.common.options import json_option, page_options
from ferrum.cli.common.output import say, show
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.common.tables import table
from ferrum.cli.payments.keys import sealed_key, unlock
from ferrum.cli.payments.options import at_a_terminal, payments
from ferrum.client import InvalidArgumentError, to_json
from ferrum.services.payments.ap2.refusal import quoted
from ferrum.services.payments.terms import Draft
from ferrum.services.payments.wallet import check_state


@click.command("list")
@page_options(20, 200)
@json_option
@with_session
async def list_(session: Session, limit: int, page_token: str, as_json: bool) -> None:
    """List the mandates."""
    async with payments(session) as client:
        listed = await client.list_mandates(limit=limit, page_token=page_token)
    none = ["No mandate has been proposed."]
    show(listed, as_json, _table(listed.mandates) if listed.mandates else none)
    say_more(listed)


@click.command("show")
@click.argument("id", type=TEXT)
@json_option
@with_session
async def show_(session: Session, id: str, as_json: bool) -> None:
    """Show a mandate's terms, and what it has spent."""
    async with payments(session) as client:
        mandate = await _mandate(client, id)
    show(mandate, as_json, [*_table([mandate]), *mandate.summary])


@click.command()
@click.argument("id", type=TEXT)
@json_option
@with_session
async def approve(session: Session, id: str, as_json: bool) -> int:
    """Read a proposal's terms, and sign them with your passphrase."""
    at_a_terminal("sign a mandate")
    async with payments(session) as client:
        mandate = await _mandate(client, id)
        check_state(mandate, pb.MANDATE_STATE_PROPOSED)
        file = await sealed_key(session, client)
        # The words come from the very objects that are signed, and not from the server.
        draft = Draft.of(mandate.proposal, mandate.holder_jwk, int(time.time()))
        why = f"{quoted(mandate.proposed_by)} gives as its reason: {quoted(mandate.purpose)}"
        say([why, "", *draft.describe(), ""], err=True)
        if offer := mandate.proposal.checkout_jwt:
            (part,) = (await client.inspect_token(token=offer)).parts
            say([f"WARNING about the checkout: {problem}." for problem in part.problems], err=True)
        with interruptible():
            agrees = click.confirm("Sign this?", err=True)
        if not agrees:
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
@page_options(20, 100)
@json_option
@with_session
async def ledger(session: Session, limit: int, page_token: str, as_json: bool) -> None:
    """List what was closed and accepted here. With --json, the chains and receipts too."""
    async with payments(session) as client:
        listed = await client.list_entries(limit=limit, page_token=page_token)
    rows = [
        [when(one.recorded_at), to_json(one)["family"], one.state, f"{one.amount} {one.currency}"]
        for one in listed.entries
    ]
    lines = table(["Time", "Of", "State", "Amount"], rows, 3)
    show(listed, as_json, lines if rows else ["The ledger is empty."])
    say_more(listed)


async def _mandate(client: PaymentsClient, id: str) -> pb.Mandate:
    if not id:  # which would list them all
        raise InvalidArgumentError("the ID is empty; `ferrum payments list` shows them")
    return (await client.list_mandates(id=id)).mandates[0]


def _table(mandates: Sequence[pb.Mandate]) -> Iterator[str]:
    rows = [
        [one.id, to_json(one)["state"], one.purpose, str(one.uses), f"{one.spent} {one.currency}"]
        for one in mandates
    ]
    return table(["ID", "State", "Purpose", "Uses", "Spent"], rows, texts=3)
