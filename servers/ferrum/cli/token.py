"""`ferrum token`."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.access.v1.access_client import AccessClient
from ferrum.api.access.v1.access_pb2 import Grant, Token
from ferrum.api.metering.v1.metering_pb2 import Labels
from ferrum.cli.common.budgets import Terms, terms_of
from ferrum.cli.common.formats import when
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import show
from ferrum.cli.common.parameters import UNTIL
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.usage.options import metering
from ferrum.client import Ferrum, FerrumError, InvalidArgumentError, to_json
from ferrum.host.registry import server_named


@click.group("token")
def command() -> None:
    """Create, list or revoke the tokens that callers of `ferrum serve` need."""


@command.command()
@click.argument("name")
@click.option("--server", "servers", multiple=True, metavar="NAME", help="Only this server.")
@click.option("--root", "roots", multiple=True, metavar="DIR", help="Only this folder.")
@click.option(
    "-n", "--namespace", "namespaces", multiple=True, metavar="NAME", help="Only this one."
)
@click.option("--read-only", is_flag=True, help="Only calls that change nothing.")
@click.option("--operator", is_flag=True, help="Also what is kept for people, like issuing tokens.")
@click.option("--expires", type=UNTIL, help="In 12h or 30d, say, or at 2030-01-31.")
@click.option("--budget", "limits", multiple=True, metavar="LIMIT", help="Such as 15/day, in USD.")
@json_option
@with_session
async def create(
    session: Session,
    name: str,
    servers: tuple[str, ...],
    roots: tuple[str, ...],
    namespaces: tuple[str, ...],
    read_only: bool,
    operator: bool,
    expires: float | None,
    limits: tuple[str, ...],
    as_json: bool,
) -> None:
    """Issue a token, and print it. It can't be shown again.

    By default it has every tool and root that is served, and never expires. --server, --root,
    --namespace and --budget can be repeated.
    """
    grant = Grant(
        servers=[server_named(server).name for server in servers],
        roots=map(_absolute, roots),
        namespaces=map(_text, namespaces),
        read_only=read_only,
        operator=operator,
    )
    expiry = None if expires is None else Timestamp(seconds=round(time.time() + expires))
    budgets = list(map(terms_of, limits))
    async with _access(session) as access:
        issued = await access.create_token(name=_text(name), grant=grant, expires_at=expiry)
        try:
            await _set_budgets(session, issued.token, budgets)
        except FerrumError:
            await access.revoke_token(name=name)
            raise
    show(issued, as_json, [issued.secret])


@command.command("list")
@json_option
@with_session
async def list_(session: Session, as_json: bool) -> None:
    """List the tokens, and what each may do."""
    async with _access(session) as access:
        listed = await access.list_tokens()
    if as_json:
        print_json(to_json(listed))
    elif listed.tokens:
        width = max(len(token.name) for token in listed.tokens)
        for token in listed.tokens:
            click.echo(f"{token.name:{width}}  {_terms(token)}")
    else:
        click.echo("There is no token. `ferrum token create NAME` issues one.")


@command.command()
@click.argument("name")
@json_option
@with_session
async def revoke(session: Session, name: str, as_json: bool) -> None:
    """Refuse a token from now on, in servers that are running too."""
    async with _access(session) as access:
        await access.revoke_token(name=_text(name))
    show({"revoked": name}, as_json, [f"The token {name} is revoked."])


@asynccontextmanager
async def _access(session: Session) -> AsyncIterator[AccessClient]:
    async with session.host() as host:
        yield Ferrum(host, session.operator([])).access


async def _set_budgets(session: Session, token: Token, budgets: list[Terms]) -> None:
    for terms in budgets:
        async with metering(session) as client:
            await client.set_budget(labels=Labels(token=f"token:{token.name}"), **terms)


def _text(argument: str) -> str:
    if not argument.isprintable() or not argument:
        raise InvalidArgumentError(f"{argument!r} is empty, or isn't printable text")
    return argument


def _absolute(root: str) -> str:
    return os.path.abspath(os.path.expanduser(_text(root)))


def _terms(token: Token) -> str:
    grant = token.grant
    terms = [", ".join(grant.servers) or "every server"]
    if grant.read_only:
        terms.append("read-only")
    if grant.operator:
        terms.append("operator")
    if grant.roots:
        terms.append(f"in {', '.join(grant.roots)}")
    if grant.namespaces:
        terms.append(f"namespaces {', '.join(grant.namespaces)}")
    if token.HasField("expires_at"):
        is_live = token.expires_at.ToSeconds() > time.time()
        terms.append(f"{'expires' if is_live else 'expired'} {when(token.expires_at)}")
    return "; ".join(terms)
