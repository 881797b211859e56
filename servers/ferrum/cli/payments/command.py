"""`ferrum payments`, with the commands that make and check tokens."""

import json
import time
from typing import Any

import click

from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1.terms_pb2 import Instrument, ProposeMandateRequest
from ferrum.cli.common.inputs import parse_json
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say, show
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.payments import demo as payments_demo
from ferrum.cli.payments import keys as payments_keys
from ferrum.cli.payments import mandates
from ferrum.cli.payments.options import document, payments, token_in
from ferrum.client import InvalidArgumentError, from_json
from ferrum.services.payments.ap2.cases import check_case
from ferrum.services.payments.ap2.refusal import RefusedError
from ferrum.services.payments.terms import stated

_FAMILIES = {"checkout": pb.FAMILY_CHECKOUT, "payment": pb.FAMILY_PAYMENT}


@click.group(
    "payments",
    commands=[
        payments_demo.demo,
        payments_keys.keys,
        payments_keys.trust,
        mandates.approve,
        mandates.ledger,
        mandates.list_,
        mandates.reject,
        mandates.revoke,
        mandates.show_,
    ],
)
def command() -> None:
    """Allow an agent to pay within limits, and verify AP2 mandates. No money is moved.

    Where a command takes a TOKEN, a file's name will do, or - for the standard input.
    """


@command.command()
@click.argument("file")
@json_option
@with_session
async def check(session: Session, file: str, as_json: bool) -> int:
    """Judge the token in a JSON file by the keys, time and context in that file.

    It is for audits: it reads no ledger, and records nothing.
    """
    case = _object_in(file)
    result: dict[str, str | None] = {
        "verdict": "accept",
        "reason": None,
        "detail": "",
        "error": None,
    }
    try:
        check_case(case, time.time())
    except RefusedError as refusal:
        result = {
            "verdict": "reject",
            "reason": refusal.reason,
            "detail": str(refusal),
            "error": refusal.code,
        }
    if as_json:
        print_json(result)
    else:
        say([f"reject ({result['reason']}): {result['detail']}" if result["reason"] else "accept"])
    return int(result["verdict"] != "accept")


@command.command()
@click.argument("token")
@click.option("--claims", is_flag=True, help="Show the JSON too.")
@json_option
@with_session
async def inspect(session: Session, token: str, claims: bool, as_json: bool) -> None:
    """Explain a mandate, checkout, receipt or other token. It is no verdict."""
    async with payments(session) as client:
        found = await client.inspect_token(token=token_in(token))
    lines = []
    for part in found.parts:
        lines += ["", f"[{part.kind}] {part.id}".rstrip(), *part.summary]
        lines += [f"Problem: {problem}" for problem in part.problems]
        if claims or part.kind in ("jwt", "sd-jwt"):
            lines += json.dumps(json.loads(part.claims), indent=2, ensure_ascii=False).split("\n")
    show(found, as_json, lines[1:])


@command.command()
@click.argument("file")
@json_option
@with_session
async def propose(session: Session, file: str, as_json: bool) -> None:
    """Propose the terms in a JSON file, which has the arguments of the tool payments_propose."""
    terms = from_json(_object_in(file), ProposeMandateRequest)
    async with payments(session) as client:
        mandate = (await client.propose_mandate(**stated(terms))).mandate
    show(mandate, as_json, [*mandate.summary, f"To sign it: ferrum payments approve {mandate.id}"])


@command.command()
@click.argument("file")
@json_option
@with_session
async def checkout(session: Session, file: str, as_json: bool) -> None:
    """As a merchant, sign the checkout in a JSON file, and print its JWT."""
    async with payments(session) as client:
        signed = await client.sign_checkout(checkout=document(file))
    show(signed, as_json, [signed.checkout_jwt])


@command.command()
@click.argument("id", type=TEXT)
@click.argument("checkout_jwt", metavar="CHECKOUT_TOKEN")
@click.option(
    "--merchant",
    type=(TEXT, TEXT),
    required=True,
    metavar="AUDIENCE NONCE",
    help="The challenge that the checkout chain answers.",
)
@click.option(
    "--processor",
    type=(TEXT, TEXT),
    required=True,
    metavar="AUDIENCE NONCE",
    help="The challenge that the payment chain answers.",
)
@click.option("--instrument", type=(TEXT, TEXT), metavar="TYPE ID", help="Not the first allowed.")
@json_option
@with_session
async def close(
    session: Session,
    id: str,
    checkout_jwt: str,
    merchant: tuple[str, str],
    processor: tuple[str, str],
    instrument: tuple[str, str] | None,
    as_json: bool,
) -> int:
    """As the agent, use a mandate. Prints the checkout chain and the payment chain, a line each."""
    async with payments(session) as client:
        done = await client.close_mandate(
            id=id,
            checkout_jwt=token_in(checkout_jwt),
            merchant=pb.Challenge(audience=merchant[0], nonce=merchant[1]),
            processor=pb.Challenge(audience=processor[0], nonce=processor[1]),
            instrument=Instrument(type=instrument[0], id=instrument[1]) if instrument else None,
        )
    show(done, as_json, _refusal(done) or [done.checkout, done.payment])
    return int(done.verdict != pb.VERDICT_ACCEPT)


@command.command()
@click.argument("family", type=click.Choice(_FAMILIES, case_sensitive=False))
@click.argument("token")
@click.option("--nonce", type=TEXT, default="", help="The one that the presenter was given.")
@click.option("--checkout", "checkout_jwt", metavar="TOKEN", help="The merchant's latest checkout.")
@click.option("--companion", metavar="TOKEN", help="The purchase's other chain.")
@click.option("--transaction-id", type=TEXT, metavar="ID", default="", help="The checkout's hash.")
@click.option("--open-checkout-hash", type=TEXT, default="", help="Without the whole companion.")
@json_option
@with_session
async def verify(
    session: Session,
    family: str,
    token: str,
    nonce: str,
    checkout_jwt: str | None,
    companion: str | None,
    transaction_id: str,
    open_checkout_hash: str,
    as_json: bool,
) -> int:
    """As a verifier, judge a chain and record its use. The last line is the signed receipt."""
    async with payments(session) as client:
        done = await client.verify_mandate(
            family=_FAMILIES[family],
            token=token_in(token),
            nonce=nonce,
            transaction_id=transaction_id,
            open_checkout_hash=open_checkout_hash,
            checkout_jwt=token_in(checkout_jwt) if checkout_jwt else "",
            companion=token_in(companion) if companion else "",
        )
    show(done, as_json, [*(_refusal(done) or ["accept", *done.summary]), done.receipt])
    return int(done.verdict != pb.VERDICT_ACCEPT)


@command.command()
@click.argument("token")
@json_option
@with_session
async def receipt(session: Session, token: str, as_json: bool) -> int:
    """As the agent, hand in a verifier's receipt. A refusal frees what the purchase held."""
    async with payments(session) as client:
        done = await client.file_receipt(receipt=token_in(token))
    freed = "; it no longer counts against the mandate" if done.released else ""
    show(done, as_json, _refusal(done) or [f"The receipt is sound: {done.detail}{freed}."])
    return int(done.verdict != pb.VERDICT_ACCEPT)


def _object_in(file: str) -> dict[str, Any]:
    found = parse_json(document(file), file)
    if not isinstance(found, dict):
        raise InvalidArgumentError(f"{file} must hold one JSON object")
    return found


def _refusal(
    done: pb.CloseMandateResponse | pb.VerifyMandateResponse | pb.FileReceiptResponse,
) -> list[str]:
    return [f"reject ({done.reason}): {done.detail}"] if done.reason else []
