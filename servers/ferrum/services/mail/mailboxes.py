"""The messages, in SQL. Whoever changes a mailbox first takes its row, and so its turn."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, RowMapping, func, select

from ferrum.api.mail.v1 import mail_pb2 as pb
from ferrum.client import InvalidArgumentError, LimitExceededError
from ferrum.core.database import Transaction
from ferrum.core.times import now

MAX_WAITING = 10_000
KEPT_DAYS = 30

_PAGE_BYTES = 4 << 20
_FIELDS = ("id", "thread", "recipient", "sender", "type", "in_reply_to", "body")


def deliver(transaction: Transaction, mail: pb.Mail) -> pb.Mail:
    """One whose id is known is a retry, and isn't stored again."""
    messages = transaction.tables["messages"]
    place = _take_turn(transaction, mail.recipient)
    if earlier := find(transaction, [mail.id]):
        if (earlier[0].recipient, earlier[0].body) != (mail.recipient, mail.body):
            raise InvalidArgumentError(
                "this `request_id` was used for another message; use a new one", field="request_id"
            )
        return earlier[0]
    waiting = select(func.count()).where(_waits_in(transaction, mail.recipient))
    if transaction.sql.scalars(waiting).one() >= MAX_WAITING:
        raise LimitExceededError(
            f"{MAX_WAITING:,} messages wait for {mail.recipient}; it must acknowledge some first"
        )
    row = {name: getattr(mail, name) for name in _FIELDS}
    row |= {"place": place, "sent_at_us": now(), "hidden_until_us": 0, "size": mail.ByteSize()}
    transaction.sql.execute(messages.insert(), row)
    return mail


def waiting(
    transaction: Transaction, request: pb.PollMailRequest, after: int | None = None
) -> dict[int, pb.Mail]:
    """By their place in the mailbox, in which they were committed.

    Whoever reads on `after` a place never comes back, and so gets those that are leased too.
    """
    messages = transaction.tables["messages"]
    which = [
        _waits_in(transaction, request.recipient),
        messages.c.hidden_until_us <= now() if after is None else messages.c.place > after,
    ]
    if request.thread:
        which.append(messages.c.thread == request.thread)
    return _page(transaction, which, "place", request.limit)


def lease(transaction: Transaction, request: pb.PollMailRequest) -> dict[int, pb.Mail]:
    _take_turn(transaction, request.recipient)
    found = waiting(transaction, request)
    hide(transaction, [mail.id for mail in found.values()], request.lease_seconds)
    return found


def hide(transaction: Transaction, ids: Sequence[str], seconds: float) -> None:
    messages = transaction.tables["messages"]
    taken = messages.update().where(messages.c.id.in_(ids))
    transaction.sql.execute(taken.values(hidden_until_us=now(seconds)))


def find(transaction: Transaction, ids: Sequence[str]) -> list[pb.Mail]:
    messages = transaction.tables["messages"]
    rows = transaction.sql.execute(select(messages).where(messages.c.id.in_(ids)))
    return [_mail(row) for row in rows.mappings()]


def in_thread(transaction: Transaction, thread: str, after: int, limit: int) -> dict[int, pb.Mail]:
    messages = transaction.tables["messages"]
    return _page(
        transaction, [messages.c.thread == thread, messages.c.number > after], "number", limit
    )


def acknowledge(transaction: Transaction, ids: Sequence[str]) -> None:
    """It also removes what was acknowledged long ago."""
    messages = transaction.tables["messages"]
    when = messages.c.acknowledged_at_us
    open = messages.update().where(messages.c.id.in_(ids), when.is_(None))
    transaction.sql.execute(open.values(acknowledged_at_us=now()))
    transaction.sql.execute(messages.delete().where(when < now(-KEPT_DAYS * 86400)))


def _take_turn(transaction: Transaction, name: str) -> int:
    mailboxes = transaction.tables["mailboxes"]
    insert = transaction.backend.insert(mailboxes).values(name=name, last_place=1)
    next_place = {"last_place": mailboxes.c.last_place + 1}
    count = insert.on_conflict_do_update(index_elements=["name"], set_=next_place)
    return int(transaction.sql.scalars(count.returning(mailboxes.c.last_place)).one())


def _waits_in(transaction: Transaction, name: str) -> ColumnElement[bool]:
    columns = transaction.tables["messages"].c
    return (columns.recipient == name) & columns.acknowledged_at_us.is_(None)


def _page(
    transaction: Transaction, which: Sequence[ColumnElement[bool]], order: str, limit: int
) -> dict[int, pb.Mail]:
    """The first messages in that order, as many as fit a page, by their value of that column."""
    messages = transaction.tables["messages"]
    chosen: list[int] = []
    size = 0
    sizes = select(messages.c.number, messages.c.size).where(*which).order_by(messages.c[order])
    for row in transaction.sql.execute(sizes.limit(limit)).all():
        size += row.size
        if size > _PAGE_BYTES and chosen:
            break
        chosen.append(row.number)
    whole = select(messages).where(messages.c.number.in_(chosen)).order_by(messages.c[order])
    rows = transaction.sql.execute(whole).mappings() if chosen else ()
    return {row[order]: _mail(row) for row in rows}


def _mail(row: RowMapping) -> pb.Mail:
    mail = pb.Mail(**{name: row[name] for name in _FIELDS})
    mail.acknowledged = row["acknowledged_at_us"] is not None
    mail.sent_at.FromMicroseconds(row["sent_at_us"])
    return mail
