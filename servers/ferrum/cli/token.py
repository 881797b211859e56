"""`ferrum token`."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import click
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.access.v1.access_client import AccessClient
from ferrum.api.access.v1.access_pb2 import Grant, Token
from ferrum.api.metering.v1.metering_pb2 import Labels
from ferrum.cli.session import Session, json_option, print_json, with_session
from ferrum.cli.usage_options import Terms, metering, terms_of
from ferrum.client import Ferrum, FerrumError, InvalidArgumentError, to_json
from ferrum.host.registry import server_named

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@click.group("token")
def command() -> None:
    """Create, list or revoke the tokens that callers of `ferrum serve` need."""


@command.command()
@click.argument("name")
@click.option("--server", "servers", multiple=True, metavar="NAME", help="Only this server.")
@click.option("--root", "roots", multiple=True, metavar="DIR", help="Only this folder.")
@click.option("--namespace", "namespaces", multiple=True, metavar="NAME", help="Only this one.")
@click.option("--read-only", is_flag=True, help="Only calls that change nothing.")
@click.option("--operator", is_flag=True, help="Also what is kept for people, like issuing tokens.")
@click.option("--expires", metavar="WHEN", help="In 12h or 30d, say, or at 2030-01-31 (UTC).")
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
    expires: str | None,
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
    expiry = None if expires is None else _expiry(expires)
    budgets = list(map(terms_of, limits))
    async with _access(session) as access:
        issued = await access.create_token(name=_text(name), grant=grant, expires_at=expiry)
        try:
            await _set_budgets(session, issued.token, budgets)
        except FerrumError:
            await access.revoke_token(name=name)
            raise
    if as_json:
        print_json(to_json(issued))
    else:
        click.echo(issued.secret)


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
    if as_json:
        print_json({"revoked": name})
    else:
        click.echo(f"The token {name} is revoked.")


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


def _expiry(text: str) -> Timestamp:
    expiry = Timestamp()
    try:
        if span := re.fullmatch(r"(\d+) ?([smhdw])", text.strip().lower()):
            moment = datetime.now(UTC) + timedelta(**{_UNITS[span[2]]: int(span[1])})
        else:
            moment = datetime.fromisoformat(text.strip().upper())
        expiry.FromDatetime(moment)
    except (ValueError, OverflowError):
        raise InvalidArgumentError(
            f"--expires is {text!r}; use a span such as 12h or 30d, or a date such as 2030-01-31"
        ) from None
    return expiry


def _terms(token: Token) -> str:
    grant = token.grant
    terms = [", ".join(grant.servers) or "every server"]
    terms += ["read-only"] * grant.read_only + ["operator"] * grant.operator
    if grant.roots:
        terms.append(f"in {', '.join(grant.roots)}")
    if grant.namespaces:
        terms.append(f"namespaces {', '.join(grant.namespaces)}")
    if token.HasField("expires_at"):
        end = token.expires_at.ToDatetime(UTC)
        terms.append(
            f"{'expires' if end > datetime.now(UTC) else 'expired'} {end:%Y-%m-%d %H:%M} UTC"
        )
    return "; ".join(terms)
