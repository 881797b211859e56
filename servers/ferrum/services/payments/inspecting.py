"""What a person or an agent is shown of a token, and of the ledger."""

import json
import time
from typing import Any

from sqlalchemy import Row, select

from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.explaining import explain
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.refusal import RefusedError
from ferrum.services.payments.keyring import Keyring
from ferrum.services.payments.ledger import Books


def token(transaction: Transaction, text: str) -> pb.InspectTokenResponse:
    try:
        parts = explain(text, Keyring(transaction).trust(), Clock(time.time()))
    except RefusedError as error:
        raise InvalidArgumentError(f"`token` can't be read: {error}", field="token") from error
    response = pb.InspectTokenResponse()
    for part in parts:
        if Books(transaction).is_revoked(part.id):
            part.problems.append("it is revoked")
        response.parts.add(
            kind=part.kind,
            id=part.id,
            summary=part.lines,
            problems=part.problems,
            claims=json.dumps(part.claims, ensure_ascii=False),
        )
    return response


def entries(transaction: Transaction, page: Page) -> pb.ListEntriesResponse:
    table = transaction.tables["entries"]
    found = transaction.sql.execute(page.of_numbered(select(table), table.c.number)).all()
    rows, next_page_token = page.cut(found, lambda row: row.number)
    return pb.ListEntriesResponse(entries=map(_entry, rows), next_page_token=next_page_token)


def _entry(row: Row[Any]) -> pb.Entry:
    entry = pb.Entry(id=row.id, state=row.state, chain=row.chain, receipt=row.receipt)
    entry.family = pb.FAMILY_CHECKOUT if row.family == "checkout" else pb.FAMILY_PAYMENT
    entry.recorded_at.FromMicroseconds(row.at_us)
    if row.family == "payment":
        entry.amount = f"{Amount(amount=row.amount, currency=row.currency).major:f}"
        entry.currency = row.currency
    return entry
