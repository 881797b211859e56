"""The helpers' JSON, through the A2A SDK's own messages."""

import pytest
from a2a.types import AgentCard, Message
from google.protobuf.json_format import MessageToDict, ParseDict

from ferrum import payments as ap2
from ferrum.client import InvalidArgumentError
from tests.services.payments import shop

MESSAGE = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Here you are."}]}


def test_a_purchase_crosses_the_wire_unchanged():
    paid = shop.purchase(shop.open_pair())
    sent = ap2.Carried(checkout=paid.companion, payment=paid.token, payment_receipt="a.b.c")
    wire = ParseDict(sent.added_to(MESSAGE), Message()).SerializeToString()
    received = MessageToDict(Message.FromString(wire))
    assert ap2.Carried.in_message(received) == sent
    assert received["extensions"] == [ap2.EXTENSION_URI]
    assert received["parts"][0] == MESSAGE["parts"][0]


def test_the_older_protocols_parts_say_their_kind():
    (part,) = ap2.Carried(payment="x").added_to({}, v0_3=True)["parts"]
    assert part == {"kind": "data", "data": {"ap2.mandates.PaymentMandateSdJwt": "x"}}


def test_a_member_that_an_sdk_dumps_as_null_is_unset():
    sent = ap2.Carried(payment="x").added_to(MESSAGE | {"extensions": None}, v0_3=True)
    assert sent["extensions"] == [ap2.EXTENSION_URI]
    card = ap2.declaring_ap2({"capabilities": {"extensions": None}}, ["merchant"])
    assert len(card["capabilities"]["extensions"]) == 1


def test_two_payments_in_a_message_are_refused_and_none_is_empty():
    twice = ap2.Carried(payment="a").added_to(ap2.Carried(payment="b").added_to(MESSAGE))
    assert shop.reason(ap2.Carried.in_message, twice) == "malformed"
    assert ap2.Carried.in_message({"parts": [1, {"data": []}]}) == ap2.Carried()


def test_a_card_declares_the_extension_once():
    card = {"name": "Shop", "capabilities": {"streaming": True}}
    card = ap2.declaring_ap2(ap2.declaring_ap2(card, ["shopper"]), ["merchant"], required=True)
    capabilities = ParseDict(card, AgentCard()).capabilities
    (extension,) = capabilities.extensions
    assert (extension.uri, extension.required, capabilities.streaming) == (
        ap2.EXTENSION_URI,
        True,
        True,
    )
    assert list(extension.params["roles"]) == ["merchant"]
    with pytest.raises(InvalidArgumentError, match="merchant"):
        ap2.declaring_ap2(card, [])
