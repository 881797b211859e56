"""The servers that a setting puts at another address."""

from collections.abc import AsyncIterator
from contextlib import aclosing

from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks.finding import Finding
from ferrum.client import CallContext, Ferrum, FerrumError, PermissionDeniedError
from ferrum.client.grpc_channel import RemoteChannel


async def check(session: Session) -> AsyncIterator[Finding]:
    for name, remote in session.settings.placements().items():
        try:
            async with aclosing(RemoteChannel(remote)) as channel:
                grant = (await Ferrum(channel, CallContext()).access.describe_caller()).grant
            if grant.servers and name not in grant.servers:
                raise PermissionDeniedError(
                    f"it offers this token only: {', '.join(grant.servers)}"
                )
        except FerrumError as error:
            remedy = f"Check FERRUM_{name.upper()}_ADDRESS and its token."
            yield Finding("failed", f"{name} at {remote.address}: {error}", remedy)
        else:
            yield Finding("ok", f"{remote.address}, where {name} is, answers and takes the token")


def elsewhere(session: Session, server: str) -> Finding | None:
    """What to say in place of a check, if its server isn't on this machine."""
    if remote := session.settings.placements().get(server):
        return Finding("note", f"{server} is at {remote.address}", "Run `ferrum doctor` there.")
    return None
