"""`ferrum payments` as a person uses it, beside an agent on a real MCP client."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters

from ferrum import payments as ap2
from tests.services.payments import shop
from tests.support import FERRUM
from tests.terminal import press_ctrl_c, terminal

PASSPHRASE = "a long passphrase"
TERMS = {
    "purpose": "pens\n\x1b[2K",
    "items": [{"any_of": [{"id": "pen", "title": "Pen"}]}],
    "instruments": [{"id": "card-1", "type": "card"}],
    "max_amount": "12.50",
    "currency": "USD",
    "frequency": "on_demand",
    "max_uses": 2,
}


@pytest.fixture
def payments(cli):
    def run(*arguments, code=0, stdin=""):
        # In a thread, since a command has an event loop of its own.
        with ThreadPoolExecutor() as thread:
            return (
                thread.submit(cli, "payments", *arguments, code=code, input=stdin).result().output
            )

    return run


async def test_a_person_allows_what_an_agent_proposes(payments, environ, workspace, home):
    def approve(id, passphrase, answer):
        with terminal("payments", "approve", id, environ=environ, cwd=workspace) as (_, converse):
            shown = converse("", "Sign this")
            converse("y\n", "Passphrase: ")
            return shown + converse(f"{passphrase}\n", answer)

    assert "person at a terminal" in payments("keys", "new", stdin=f"{PASSPHRASE}\n" * 2, code=2)
    with terminal("payments", "keys", "new", environ=environ, cwd=workspace) as (_, converse):
        converse("", "recovered: ")
        converse(f"{PASSPHRASE}\n", "confirmation: ")
        converse(f"{PASSPHRASE}\n", "key is now")
    (key,) = ap2.keys_in(json.loads(payments("keys", "export")))
    payments("keys", "new", "merchant", "--owner", "shop")
    cart = json.dumps(ap2.Checkout.in_jwt(shop.offer()).claims())
    jwt = payments("checkout", "-", stdin=cart)
    command = ["mcp", "payments", "coding", "--root", str(home.parent)]
    async with Client(StdioServerParameters(command=FERRUM, args=command, env=environ)) as agent:

        async def call(tool, **arguments):
            result = await agent.call_tool(f"payments_{tool}", arguments)
            assert not result.is_error, result.content
            return result.structured_content

        assert (
            await agent.call_tool("read_file", {"path": f"{home}/signing/{key.kid}.json"})
        ).is_error
        id = (await call("propose", **TERMS))["mandate"]["id"]
        assert "person at a terminal" in payments("approve", id, stdin=f"y\n{PASSPHRASE}\n", code=2)
        shown = approve(id, "not the passphrase", "passphrase is wrong")
        for words in (
            r'"pens\n\x1b[2K"',
            "At most 12.50 USD a payment",
            "25.00 USD in all",
            "ANY merchant",
        ):
            assert words in shown
        assert PASSPHRASE not in approve(id, PASSPHRASE, "Signed")
        challenge = {"audience": (await call("keys"))["audience"], "nonce": "1"}
        closed = await call(
            "close", id=id, checkout_jwt=jwt, merchant=challenge, processor=challenge
        )
        paid = await call(
            "verify",
            family="payment",
            token=closed["payment"],
            companion=closed["checkout"],
            nonce="1",
        )
    assert paid["verdict"] == "accept"
    jwt = payments("checkout", "-", stdin=cart)
    closing = ("close", id, jwt.strip(), "--merchant", "ferrum", "2", "--processor", "ferrum", "2")
    checkout, payment = payments(*closing).split()
    assert "reject (agent_recurrence)" in payments(*closing, code=1)
    assert f'Signed with the trusted key "{key.kid}"' in payments("inspect", payment)
    payments("revoke", id)
    refused = payments("verify", "payment", payment, "--nonce=2", "--companion", checkout, code=1)
    assert refused.startswith("reject (revoked)")
    assert "no longer counts" in payments("receipt", refused.split()[-1])
    assert payments("list").split()[-3:] == ["1", "10.00", "USD"]
    assert "At most 12.50 USD a payment" in payments("show", id)


def test_check_judges_a_file_however_it_was_saved(payments, workspace):
    paid = shop.purchase(shop.open_pair())
    case = {
        "kind": "payment",
        "token": paid.token,
        "trusted_keys": [shop.PERSON.public.jwk],
        "now": shop.NOW,
        "aud": "bank",
        "nonce": "n-1",
        "context": {"checkout_chain": paid.companion, "merchant_key": shop.SELLER.public.jwk},
    }
    (workspace / "case.json").write_text(json.dumps(case, indent=1), "utf-16", newline="\r\n")
    assert json.loads(payments("check", "case.json", "--json"))["verdict"] == "accept"
    refused = json.loads(
        payments("check", "-", "--json", stdin=json.dumps(case | {"nonce": "2"}), code=1)
    )
    assert (refused["verdict"], refused["reason"]) == ("reject", "nonce")
    assert '"kind" is wrong' in payments(
        "check", "-", stdin=json.dumps(case | {"kind": "x"}), code=2
    )


def test_ctrl_c_at_a_prompt_ends_the_command_and_makes_no_key(environ, workspace, home):
    with terminal("payments", "keys", "new", environ=environ, cwd=workspace) as (program, converse):
        converse("", "passphrase")
        press_ctrl_c(program)
        assert program.wait(30) == 130
    assert not list(home.glob("signing/*"))


def test_the_demo_accepts_two_purchases_and_refuses_one(payments, home):
    purchases = json.loads(payments("demo", "--json"))["purchases"]
    assert [(p["verdict"], p["reason"]) for p in purchases] == [
        ("accept", ""),
        ("accept", ""),
        ("reject", "budget"),
    ]
    assert not (home / "db").exists()
