"""The access servicer."""

import os
import re
import time
from datetime import UTC, datetime

from ferrum.api.access.v1 import access_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError
from ferrum.client.context import OPERATOR, existing_folder
from ferrum.client.version import version
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.access.store import TokenStore

_NAME = re.compile(r"\w[\w.@-]*")
_LAST_SECOND = datetime(9999, 12, 31, tzinfo=UTC).timestamp()


class AccessService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._tokens = TokenStore(settings)

    async def create_token(
        self, request: pb.CreateTokenRequest, context: CallContext
    ) -> pb.CreateTokenResponse:
        if not _NAME.fullmatch(request.name):
            raise InvalidArgumentError(
                f"{request.name!r} can't name a token; use letters, digits and ._@-, as in ci-bot",
                field="name",
            )
        expiry = request.expires_at.seconds + request.expires_at.nanos / 1e9
        if request.HasField("expires_at") and not time.time() < expiry < _LAST_SECOND:
            raise InvalidArgumentError(
                "the expiry must be a date in the future", field="expires_at"
            )
        wanted = pb.CreateTokenRequest(name=request.name.lower())
        wanted.grant.CopyFrom(request.grant)
        wanted.grant.roots[:] = map(_root, request.grant.roots)
        if request.HasField("expires_at"):
            wanted.expires_at.CopyFrom(request.expires_at)
        token, secret = await self._tokens.issue(wanted)
        return pb.CreateTokenResponse(token=token, secret=secret)

    async def list_tokens(
        self, request: pb.ListTokensRequest, context: CallContext
    ) -> pb.ListTokensResponse:
        return pb.ListTokensResponse(tokens=await self._tokens.all())

    async def revoke_token(
        self, request: pb.RevokeTokenRequest, context: CallContext
    ) -> pb.RevokeTokenResponse:
        await self._tokens.revoke(request.name.lower())
        return pb.RevokeTokenResponse()

    async def describe_caller(
        self, request: pb.DescribeCallerRequest, context: CallContext
    ) -> pb.DescribeCallerResponse:
        grant = pb.Grant(
            servers=() if context.servers is None else sorted({*context.servers, "access"}),
            read_only=context.read_only,
            operator=OPERATOR in context.scopes,
            roots=[os.fsencode(root).decode(errors="backslashreplace") for root in context.roots],
            namespaces=sorted(context.namespaces or ()),
        )
        return pb.DescribeCallerResponse(
            principal=context.principal, grant=grant, version=version()
        )

    async def find_tokens(
        self, request: pb.FindTokensRequest, context: CallContext
    ) -> pb.FindTokensResponse:
        taken = {token.name for token in await self._tokens.all()}
        return pb.FindTokensResponse(names=[name for name in request.names if name in taken])

    async def aclose(self) -> None:
        self._tokens.close()


def _root(path: str) -> str:
    if not os.path.isabs(path):
        raise InvalidArgumentError(
            f"the root {path!r} is not an absolute path", field="grant.roots"
        )
    return str(existing_folder(path))
