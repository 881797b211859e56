"""`ferrum payments keys` and `trust`. A person's key exists only here, and in its sealed file."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from ferrum.api.payments.v1 import keys_pb2 as pb
from ferrum.api.payments.v1.payments_client import PaymentsClient
from ferrum.cli.common.interrupts import interruptible
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import show
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.common.tables import table
from ferrum.cli.payments.options import at_a_terminal, document, payments
from ferrum.client import PreconditionError
from ferrum.core.text import read_document
from ferrum.services.payments.ap2.es256 import PrivateKey
from ferrum.services.payments.keyring import new_key, role_name
from ferrum.services.payments.sealing import MIN_PASSPHRASE, seal, unseal

_ROLES = {role_name(role): role for role in pb.Role.values() if role}
_role = click.Choice(_ROLES, case_sensitive=False)
_owner_option = click.option(
    "--owner",
    type=TEXT,
    default="",
    metavar="ID",
    help="A merchant's id, or a verifier's audience.",
)


@click.group()
def keys() -> None:
    """Make, rotate, list and export signing keys."""


@keys.command()
@click.argument("role", type=_role, default="person")
@_owner_option
@json_option
@with_session
async def new(session: Session, role: str, owner: str, as_json: bool) -> None:
    """Make a key, which takes over from the last in its role.

    What the last one signed still holds, until `ferrum payments revoke ID`. The default role is
    that of your own key, for which a passphrase is asked.
    """
    async with payments(session) as client:
        if role == "person":
            key = await _new_person(session, client, owner)
        else:
            key = (await client.make_key(role=_ROLES[role], owner=owner)).key
    show(key, as_json, [f"The {role}'s key is now {key.kid}."])


keys.add_command(new, "rotate")


@keys.command("list")
@json_option
@with_session
async def list_(session: Session, as_json: bool) -> None:
    """List your keys and those that are trusted."""
    async with payments(session) as client:
        listed = await client.list_keys()
    none = ["There is no key. `ferrum payments keys new` makes yours."]
    show(listed, as_json, _rows(session, listed.keys) if listed.keys else none)


@keys.command()
@click.argument("role", type=_role, default="person")
@json_option
@with_session
async def export(session: Session, role: str, as_json: bool) -> None:
    """Print your public keys in one role as a JWKS, for others to trust."""
    async with payments(session) as client:
        own = _own(session, (await client.list_keys()).keys, _ROLES[role])
    if not own:
        raise PreconditionError(
            f"there is no such key; `ferrum payments keys new {role}` makes one"
        )
    print_json({"keys": [json.loads(key.jwk) | {"alg": "ES256", "use": "sig"} for key in own]})


@click.group()
def trust() -> None:
    """Say whose signatures count."""


@trust.command()
@click.argument("role", type=click.Choice(["person", "merchant", "verifier"], False))
@click.argument("file")
@_owner_option
@json_option
@with_session
async def add(session: Session, role: str, file: str, owner: str, as_json: bool) -> None:
    """Trust the keys in a JWKS or JWK, for root mandates, checkouts or receipts."""
    async with payments(session) as client:
        added = await client.trust_keys(jwks=document(file), role=_ROLES[role], owner=owner)
    show(added, as_json, _rows(session, added.keys))


@trust.command()
@click.argument("kid", type=TEXT, metavar="ID")
@json_option
@with_session
async def remove(session: Session, kid: str, as_json: bool) -> None:
    """Stop trusting a key."""
    async with payments(session) as client:
        show(await client.distrust_key(kid=kid), as_json, [f"{kid} is no longer trusted."])


async def sealed_key(session: Session, client: PaymentsClient) -> Path:
    """The file of the person's newest key."""
    if not (own := _own(session, (await client.list_keys()).keys, pb.ROLE_PERSON)):
        raise PreconditionError("you have no key yet; `ferrum payments keys new` makes one")
    return _file(session, own[-1].kid)


def unlock(file: Path) -> PrivateKey:
    with interruptible():
        return unseal(read_document(file), click.prompt("Passphrase", hide_input=True, err=True))


async def _new_person(session: Session, client: PaymentsClient, owner: str) -> pb.Key:
    if owner:
        raise click.UsageError("only a merchant's or a verifier's key has an owner")
    at_a_terminal("choose a passphrase")
    key = new_key(pb.ROLE_PERSON)
    asked = f"A passphrase of {MIN_PASSPHRASE} characters or more, which can't be recovered"
    with interruptible():
        sealed = seal(key, click.prompt(asked, hide_input=True, confirmation_prompt=True, err=True))
    _save(_file(session, key.public.kid), sealed)
    return (await client.trust_keys(jwks=json.dumps(key.public.jwk), role=pb.ROLE_PERSON)).keys[0]


def _save(path: Path, sealed: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(sealed)
        file.flush()
        os.fsync(file.fileno())


def _file(session: Session, kid: str) -> Path:
    return session.settings.folder("signing") / f"{kid}.json"


def _is_own(session: Session, key: pb.Key) -> bool:
    return key.own or key.kid in {
        file.stem for file in session.settings.folder("signing").iterdir()
    }


def _own(session: Session, listed: Iterable[pb.Key], role: int) -> list[pb.Key]:
    return [key for key in listed if key.role == role and not key.revoked and _is_own(session, key)]


def _rows(session: Session, listed: Iterable[pb.Key]) -> Iterator[str]:
    def standing(key: pb.Key) -> str:
        return "revoked" if key.revoked else "yours" if _is_own(session, key) else "trusted"

    rows = [[key.kid, role_name(key.role), standing(key), key.owner] for key in listed]
    return table(["ID", "Role", "Standing", "Owner"], rows, texts=4)
