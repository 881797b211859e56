import json
import time
from dataclasses import replace

import pytest

from ferrum.api.payments.v1 import keys_pb2 as keys
from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1 import terms_pb2 as terms
from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE
from ferrum.services.payments.terms import Draft
from tests.services.payments import shop

PENS = {
    "purpose": "pens",
    "items": [terms.Wanted(any_of=[terms.Item(id="pen"), terms.Item(id="pencil")])],
    "merchants": [terms.Merchant(id="shop"), terms.Merchant(id="rival")],
    "instruments": [terms.Instrument(id="card-1", type="card")],
    "max_amount": "20",
    "currency": "usd",
}


class Desk:
    """The server, as its agent and its operator see it."""

    def __init__(self, ferrum):
        self.ferrum, self.agent = ferrum, ferrum.payments
        self.operator = ferrum.using(
            replace(ferrum.context, scopes=frozenset({USE, OPERATOR}))
        ).payments

    async def trust(self, key, role, owner=""):
        return await self.operator.trust_keys(
            jwks=json.dumps(key.public.jwk), role=role, owner=owner
        )

    async def propose(self, **changes):
        return (await self.agent.propose_mandate(**PENS | changes)).mandate

    async def sign(self, mandate, key=shop.PERSON):
        checkout, payment = Draft.of(mandate.proposal, mandate.holder_jwk, int(time.time())).sign(
            key
        )
        answer = {"id": mandate.id, "approve": True, "checkout": checkout, "payment": payment}
        return (await self.operator.decide_mandate(**answer)).mandate

    async def approved(self, **changes):
        return await self.sign(await self.propose(**changes))

    async def close(self, mandate, checkout_jwt=None, nonce="n", audience="ferrum", **more):
        challenge = pb.Challenge(audience=audience, nonce=nonce)
        return await self.agent.close_mandate(
            id=mandate.id,
            checkout_jwt=checkout_jwt or shop.offer(),
            merchant=challenge,
            processor=challenge,
            **more,
        )

    async def verify(self, closed, nonce="n", **more):
        return await self.agent.verify_mandate(
            family=pb.FAMILY_PAYMENT,
            token=closed.payment,
            companion=closed.checkout,
            nonce=nonce,
            **more,
        )

    async def get(self, mandate):
        return (await self.agent.list_mandates(id=mandate.id)).mandates[0]


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@pytest.fixture
async def desk(dispatcher, context):
    desk = Desk(Ferrum(dispatcher, context))
    await desk.trust(shop.PERSON, keys.ROLE_PERSON)
    await desk.trust(shop.SELLER, keys.ROLE_MERCHANT, "shop")
    return desk
