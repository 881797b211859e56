"""Gives a request that is sent again the answer that it had."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from google.protobuf.message import Message
from sqlalchemy import select

from ferrum.client import CallContext, InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.engines.approvals import digest_of

_Response = TypeVar("_Response", bound=Message)


class _Request(Protocol):
    request_id: str

    def SerializeToString(self, *, deterministic: bool) -> bytes: ...  # noqa: N802


def once(
    transaction: Transaction,
    context: CallContext,
    request: _Request,
    kind: type[_Response],
    work: Callable[[], _Response],
) -> _Response:
    if not request.request_id:
        return work()
    requests = transaction.tables["requests"]
    id = digest_of("request", context.principal, kind.__name__, request.request_id)
    digest = digest_of("content", request.SerializeToString(deterministic=True).hex())
    if (row := transaction.sql.execute(select(requests).filter_by(id=id)).first()) is None:
        saved = (response := work()).SerializeToString()
        transaction.sql.execute(requests.insert().values(id=id, digest=digest, response=saved))
        return response
    if row.digest != digest:
        raise InvalidArgumentError(
            "this `request_id` was used for something else; use a new one", field="request_id"
        )
    return kind.FromString(row.response)
