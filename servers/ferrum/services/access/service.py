"""The access servicer."""

import os

from ferrum.api.access.v1 import access_pb2 as pb
from ferrum.client import CallContext, Channel
from ferrum.client.context import OPERATOR
from ferrum.client.version import version
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.access.store import TokenStore
from ferrum.services.access.terms import checked


class AccessService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._tokens = TokenStore(settings)

    async def create_token(
        self, request: pb.CreateTokenRequest, context: CallContext
    ) -> pb.CreateTokenResponse:
        token, secret = await self._tokens.issue(checked(request))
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
