"""`ferrum payments demo`: every role in one process, with throwaway keys and ledger."""

import secrets
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import click

from ferrum import payments as ap2
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say
from ferrum.cli.common.session import Session, with_session

_SHOP = ap2.Merchant(id="stationer", name="The Stationer")
_OTHER_SHOP = ap2.Merchant(id="kiosk", name="The Kiosk")
_CARD = ap2.Instrument(id="card-1", type="card", description="Card ending in 4242")
_PAPER = ap2.Item(id="a4", title="A ream of A4")
_AUDIENCE = "demo"


@dataclass(frozen=True)
class _Scene:
    title: str
    terms: list[str]
    events: list[str]
    verdict: str
    reason: str
    receipt: str


class _Stage:
    def __init__(self, ledger: ap2.Ledger) -> None:
        self._ledger, self._clock = ledger, ap2.Clock(time.time())
        names = ("person", "agent", "merchant", "verifier")
        self._person, self._agent, self._merchant, self._verifier = map(ap2.PrivateKey, names)
        self._trust = ap2.Trust(issuers=[self._person.public], merchants=[self._merchant.public])
        self._expiry = int(self._clock.now) + 3600

    def play(self) -> Iterator[_Scene]:
        yield self._present()
        buying, paying = self._open_mandates()
        mandates = ap2.sign_open_pair(buying, paying, self._person)
        first = self._delegated("The person delegates, and leaves", mandates, price=1250)
        yield replace(first, terms=[*buying.describe(), *paying.describe()])
        yield self._delegated("The agent tries to pass the budget", mandates, price=1400)

    def _present(self) -> _Scene:
        offer = self._offer(price=1190)
        closed = (
            ap2.ClosedCheckout.of(offer, exp=self._expiry),
            ap2.ClosedPayment.of(offer, _CARD, exp=self._expiry),
        )
        checkout, payment = (ap2.sign_root(mandate, self._person) for mandate in closed)
        scene = self._verified("The person is present", checkout, payment, nonce="")
        return replace(scene, terms=[line for mandate in closed for line in mandate.describe()])

    def _open_mandates(self) -> tuple[ap2.OpenCheckout, ap2.OpenPayment]:
        cnf, shops = {"jwk": self._agent.public.jwk}, [_SHOP, _OTHER_SHOP]
        paper = ap2.Requirement(id="1", acceptable_items=[_PAPER], quantity=1)
        buying = [ap2.LineItems(items=[paper]), ap2.AllowedMerchants(allowed=shops)]
        paying = [
            ap2.AmountRange(currency="EUR", max=1500),
            ap2.Recurrence(frequency="ON_DEMAND"),
            ap2.Budget(currency="EUR", max=25),
            ap2.AllowedPayees(allowed=shops),
            ap2.AllowedInstruments(allowed=[_CARD]),
        ]
        return (
            ap2.OpenCheckout(constraints=buying, cnf=cnf, exp=self._expiry),
            ap2.OpenPayment(constraints=paying, cnf=cnf, exp=self._expiry),
        )

    def _delegated(self, title: str, mandates: tuple[str, str], price: int) -> _Scene:
        offer, challenge = self._offer(price), ap2.Challenge(_AUDIENCE, secrets.token_urlsafe())
        signing = (self._agent, challenge, self._clock)
        checkout = ap2.close_checkout(mandates[0], offer, *signing, whole=True)
        payment = ap2.close_payment(mandates[1], ap2.ClosedPayment.of(offer, _CARD), *signing)
        scene = self._verified(title, checkout, payment, challenge.nonce)
        closing = (
            f"The agent signs for {ap2.Checkout.in_jwt(offer).total}, and hides the other payee."
        )
        return replace(scene, events=[closing, *scene.events])

    def _verified(self, title: str, checkout: str, payment: str, nonce: str) -> _Scene:
        presented = ap2.Presentation(
            family="payment", token=payment, audience=_AUDIENCE, nonce=nonce, companion=checkout
        )
        refusal, id = None, secrets.token_hex(12)
        try:
            id = self._ledger.accept(presented, self._trust).id
            event = "The verifier checks both chains, records the payment, and signs a receipt."
        except ap2.RefusedError as error:
            refusal, event = error, f"The verifier refuses, with a signed receipt: {error}."
        receipt = ap2.receipt_for(
            "payment", payment, issuer=_AUDIENCE, now=time.time(), id=id, refusal=refusal
        )
        verdict, reason = ("reject", refusal.reason) if refusal else ("accept", "")
        return _Scene(title, [], [event], verdict, reason, receipt.sign(self._verifier))

    def _offer(self, price: int) -> str:
        cart = [(ap2.Product(id=_PAPER.id, title=_PAPER.title, price=price), 1)]
        return ap2.Checkout.of(secrets.token_hex(4), _SHOP, "EUR", cart).sign(self._merchant)


@click.command()
@json_option
@with_session
async def demo(session: Session, as_json: bool) -> None:
    """Show a purchase with the person present, one that is delegated, and one that is refused."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ap2.Ledger(Path(folder, "ledger.sqlite3")) as ledger,
    ):
        scenes = list(_Stage(ledger).play())
    if as_json:
        print_json({"purchases": list(map(asdict, scenes))})
        return
    for number, scene in enumerate(scenes, start=1):
        terms = ["The person reads and signs:", *(f"  {line}" for line in scene.terms)]
        lines = [
            *(terms if scene.terms else []),
            *scene.events,
            f"=> {scene.verdict} {scene.reason}",
        ]
        say([f"{number}. {scene.title}", *(f"   {line}".rstrip() for line in lines), ""])
    say(["No money moved, and nothing was kept. To begin: ferrum payments keys new"])
