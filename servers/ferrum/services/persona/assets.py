"""Reading assets, and proposing versions: what agents may do with them."""

from sqlalchemy import func, select

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import CallContext, LimitExceededError
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.services.persona.history import History, Version
from ferrum.services.persona.values import Key, Words, one_line, source_columns, tidy

MAX_PENDING = 200
_HISTORY_LENGTH = 50


def in_force(
    transaction: Transaction, namespace: str, kind: pb.Kind.ValueType, page: Page
) -> pb.ListAssetsResponse:
    assets = transaction.tables["assets"]
    query = select(assets).filter_by(namespace=namespace).where(assets.c.in_force > 0)
    query = query.filter_by(kind=kind) if kind else query
    query = page.of_ordered(query.order_by(assets.c.kind, assets.c.name))
    histories = [History(transaction, asset) for asset in transaction.sql.execute(query)]
    listed, token = page.fill(one.as_asset(one.version(), for_person=False) for one in histories)
    return pb.ListAssetsResponse(assets=listed, next_page_token=token)


def get(history: History, number: int, *, for_person: bool) -> pb.GetAssetResponse:
    query = history.versions(unapproved=for_person).limit(_HISTORY_LENGTH)
    versions = history.transaction.sql.execute(query).all()
    if for_person and not (number or history.asset.in_force) and versions:
        number = versions[0].number
    version = history.version(number, unapproved=for_person)
    return pb.GetAssetResponse(
        asset=history.as_asset(version, for_person=for_person),
        history=[history.summary(one, for_person=for_person) for one in versions],
    )


def diff(history: History, old: int, new: int, *, for_person: bool) -> str:
    newer = history.version(new, unapproved=for_person)
    usual = history.asset.in_force if newer.replaced is None else newer.replaced
    return history.diff(old or usual, newer, unapproved=for_person)


def words_of(
    transaction: Transaction, key: Key, request: pb.ProposeRequest | pb.SetAssetRequest
) -> Words:
    """A request that gives no description keeps the one in force."""
    description = request.description
    history = History.find(transaction, key)
    if not request.HasField("description") and history and history.asset.in_force:
        description = history.version().description
    return Words(tidy(request.text), one_line(description), one_line(request.said_by))


def propose(
    transaction: Transaction, key: Key, request: pb.ProposeRequest, context: CallContext
) -> Version:
    history = History.begin(transaction, key)
    words = words_of(transaction, key, request)
    same = history.versions(unapproved=True)
    same = same.filter_by(text=words.text, description=words.description)
    twins = transaction.sql.execute(same).all()
    standing = [twin for twin in twins if twin.number == history.asset.in_force]
    if known := standing or [twin for twin in twins if twin.state != pb.STATE_APPROVED]:
        return known[0]
    if count_pending(transaction, key.namespace) >= MAX_PENDING:
        raise LimitExceededError(
            f"{MAX_PENDING} proposals are waiting, which is the limit; "
            "a person decides on them with `ferrum persona pending`"
        )
    return history.add(words, request.reason, source_columns(context))


def count_pending(transaction: Transaction, namespace: str) -> int:
    assets, versions = transaction.tables["assets"], transaction.tables["versions"]
    query = select(func.count()).select_from(versions.join(assets))
    query = query.where(assets.c.namespace == namespace, versions.c.state == pb.STATE_PENDING)
    return transaction.sql.scalar(query) or 0
