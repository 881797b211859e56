"""One asset and its versions, within a transaction."""

import difflib
from dataclasses import asdict, astuple
from typing import Any, Self

from sqlalchemy import Row, Select, func, select

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import NotFoundError
from ferrum.core.database import Transaction
from ferrum.engines import approvals
from ferrum.services.persona.values import Key, Words, source_in

FAILURE_THRESHOLD = 0.3
MIN_ATTEMPTS = 5

Version = Row[Any]


class History:
    """`version` and `versions` withhold what no person has approved, unless asked for it."""

    def __init__(self, transaction: Transaction, asset: Row[Any]) -> None:
        self.transaction = transaction
        self.asset = asset
        self.key = Key(asset.namespace, asset.kind, asset.name)
        self._versions = transaction.tables["versions"]

    @classmethod
    def find(cls, transaction: Transaction, key: Key) -> Self | None:
        query = select(transaction.tables["assets"]).filter_by(**asdict(key))
        asset = transaction.sql.execute(query).first()
        return None if asset is None else cls(transaction, asset)

    @classmethod
    def of(cls, transaction: Transaction, key: Key) -> Self:
        if history := cls.find(transaction, key):
            return history
        raise NotFoundError(
            f"there is no {key} in the namespace {key.namespace!r}; "
            "persona_list or `ferrum persona list` shows what there is",
            field="name",
        )

    @classmethod
    def begin(cls, transaction: Transaction, key: Key) -> Self:
        """The asset, made if it is new."""
        while (history := cls.find(transaction, key)) is None:
            transaction.insert_if_new(transaction.tables["assets"], **asdict(key))
        return history

    def version(self, number: int = 0, *, unapproved: bool = False) -> Version:
        """By default, the one in force. Raises NotFoundError."""
        if not (number := number or self.asset.in_force):
            raise NotFoundError(
                f"no version of the {self.key} is approved yet; "
                "a person decides with `ferrum persona pending`"
            )
        query = self.versions(unapproved=unapproved).filter_by(number=number)
        if (version := self.transaction.sql.execute(query).first()) is None:
            raise NotFoundError(
                f"the {self.key} has no {'' if unapproved else 'approved '}version {number}; "
                "persona_get lists its versions"
            )
        return version

    def versions(self, *, unapproved: bool) -> Select[Any]:
        """Newest first."""
        query = select(self._versions).filter_by(asset=self.asset.id)
        query = query.order_by(self._versions.c.number.desc())
        return query if unapproved else query.filter_by(state=pb.STATE_APPROVED)

    def add(self, words: Words, reason: str, source: dict[str, object]) -> Version:
        """A new version, pending."""
        last = select(func.max(self._versions.c.number)).filter_by(asset=self.asset.id)
        number = (self.transaction.sql.scalar(last) or 0) + 1
        insert = self._versions.insert().values(
            asset=self.asset.id,
            number=number,
            state=pb.STATE_PENDING,
            based_on=self.asset.in_force,
            reason=reason,
            **self.wording(number, words),
            **source,
        )
        return self.transaction.sql.execute(insert.returning(self._versions)).one()

    def wording(self, number: int, words: Words) -> dict[str, object]:
        """The columns that hold `words`, which are never written without their digest."""
        key = self.key
        digest = approvals.digest_of(key.noun, key.namespace, key.name, number, *astuple(words))
        return {**asdict(words), "digest": digest}

    def change(self, version: Version, **values: object) -> Version:
        update = self._versions.update().filter_by(asset=self.asset.id, number=version.number)
        return self.transaction.sql.execute(update.values(values).returning(self._versions)).one()

    def change_asset(self, **values: object) -> None:
        assets = self.transaction.tables["assets"]
        update = assets.update().filter_by(id=self.asset.id).values(values)
        self.asset = self.transaction.sql.execute(update.returning(assets)).one()

    def diff(self, old: int, new: Version, *, unapproved: bool) -> str:
        """From the version numbered `old`, or from nothing if that is 0."""
        before = _lines(self.version(old, unapproved=unapproved)) if old else []
        labels = (f"version {old}" if old else "nothing", f"version {new.number}")
        return "\n".join(difflib.unified_diff(before, _lines(new), *labels, lineterm=""))

    def as_asset(self, version: Version, *, for_person: bool) -> pb.Asset:
        asset = pb.Asset(
            **asdict(self.key),
            in_force=self.asset.in_force,
            version=self.summary(version, for_person=for_person),
            skill=self.as_skill() if self.key.kind == pb.KIND_SKILL else None,
        )
        asset.version.text, asset.version.description = version.text, version.description
        return asset

    def as_proposal(self, version: Version) -> pb.Proposal:
        return pb.Proposal(
            asset=self.as_asset(version, for_person=True),
            diff=self.diff(self.asset.in_force, version, unapproved=True),
        )

    def as_skill(self) -> pb.Skill:
        columns = self._versions.c
        totals = select(
            *(func.sum(columns[name]).label(name) for name in ("calls", "successes", "failures")),
            func.max(columns.last_used_at_us).label("last_used_at_us"),
        ).where(columns.asset == self.asset.id)
        total = tally_in(self.transaction.sql.execute(totals).one())
        return pb.Skill(
            total=total, failure_threshold=self.failure_threshold, min_attempts=self.min_attempts
        )

    def summary(self, version: Version, *, for_person: bool) -> pb.Version:
        summary = pb.Version(
            number=version.number,
            state=version.state,
            source=source_in(version),
            digest=version.digest,
            based_on=version.based_on,
            tally=tally_in(version) if self.key.kind == pb.KIND_SKILL else None,
        )
        if for_person:
            summary.reason = version.reason
            decided = version.state != pb.STATE_PENDING
            if decided and (
                by := approvals.latest(self.transaction, self.key.noun, version.digest)
            ):
                summary.approval.CopyFrom(by)
        return summary

    @property
    def failure_threshold(self) -> float:
        chosen: float | None = self.asset.failure_threshold
        return FAILURE_THRESHOLD if chosen is None else chosen

    @property
    def min_attempts(self) -> int:
        return self.asset.min_attempts or MIN_ATTEMPTS


def tally_in(row: Row[*tuple[Any, ...]]) -> pb.Tally:
    tally = pb.Tally(calls=row.calls, successes=row.successes, failures=row.failures)
    if row.last_used_at_us:
        tally.last_used_at.FromMicroseconds(row.last_used_at_us)
    return tally


def _lines(version: Version) -> list[str]:
    """The description is a line of its own, so that a diff hides nothing that agents will read."""
    heading = [f"description: {version.description}", ""] if version.description else []
    return [*heading, *version.text.split("\n")]
