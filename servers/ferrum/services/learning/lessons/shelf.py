"""The lessons of one repository or namespace, within one transaction."""

import re
from functools import cached_property
from typing import Any

from sqlalchemy import Row, Table, select

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.client import LimitExceededError, NotFoundError, from_json, to_json
from ferrum.core import times
from ferrum.core.database import Transaction

MAX_LESSONS = 1000
PERSON = "person"
"""The author of a lesson that a person wrote or reworded."""


class Shelf:
    def __init__(self, transaction: Transaction, row: Row[Any]) -> None:
        self._transaction = transaction
        self.id: str = row.id
        self.notes: str = row.notes
        """What a person wrote in the journal besides lessons."""
        self.dream: str = row.dream
        """The journal's account of the last dream."""
        self.solved: int = row.solved
        self.failed: int = row.failed
        self._numbered: int = row.numbered

    @cached_property
    def lessons(self) -> dict[str, pb.Lesson]:
        rows = self.rows("lessons", "number")
        return {f"L{row.number}": from_json(row.lesson, pb.Lesson) for row in rows}

    def get(self, id: str) -> pb.Lesson:
        found = re.fullmatch(r"[Ll]?0*([0-9]+)", id.strip())
        if not found or f"L{found[1]}" not in self.lessons:
            raise NotFoundError(f"there is no lesson {id!r}; `ferrum lessons list` shows them")
        return self.lessons[f"L{found[1]}"]

    def add(self, lesson: pb.Lesson, reason: str) -> None:
        if len(self.lessons) >= MAX_LESSONS:
            raise LimitExceededError(
                f"{MAX_LESSONS:,} lessons are the limit; see `ferrum lessons forget`"
            )
        self._numbered += 1
        self.set(numbered=self._numbered)
        lesson.id = f"L{self._numbered}"
        self.lessons[lesson.id] = lesson
        self.insert("lessons", number=self._numbered, lesson={}, signatures=[], remembered="")
        self.save(lesson, reason)

    def save(self, lesson: pb.Lesson, reason: str = "") -> None:
        """With a reason, the change goes into its history and can be rolled back."""
        number = number_of(lesson)
        self.update("lessons", {"number": number}, lesson=to_json(lesson))
        if reason:
            self.insert(
                "revisions",
                number=number,
                place=len(self.revisions(lesson)),
                lesson=to_json(lesson),
                reason=reason,
                time_us=times.now(),
                undone=False,
            )

    def revisions(self, lesson: pb.Lesson) -> list[Row[Any]]:
        return self.rows("revisions", "place", number=number_of(lesson))

    def erase(self, lesson: pb.Lesson) -> None:
        del self.lessons[lesson.id]
        for signature in self.rows("lessons", number=number_of(lesson))[0].signatures:
            self.delete("sightings", signature=signature)
        for name in ("lessons", "revisions"):
            self.delete(name, number=number_of(lesson))

    def about(self, signature: str) -> pb.Lesson | None:
        """The lesson that was drawn from a failure with this signature."""
        rows = (row for row in self.rows("lessons") if signature in row.signatures)
        return next((self.lessons[f"L{row.number}"] for row in rows), None)

    def tie(self, lesson: pb.Lesson, signature: str) -> None:
        which = {"number": number_of(lesson)}
        signatures = {*self.rows("lessons", **which)[0].signatures, signature}
        self.update("lessons", which, signatures=sorted(signatures))

    def set(self, **values: object) -> None:
        shelves = self._transaction.tables["shelves"]
        self._transaction.sql.execute(shelves.update().filter_by(id=self.id).values(values))
        vars(self).update({name: values[name] for name in values.keys() & vars(self).keys()})

    def rows(self, name: str, order: str = "shelf", /, **which: object) -> list[Row[Any]]:
        query = select(self._table(name)).filter_by(shelf=self.id, **which).order_by(order)
        return list(self._transaction.sql.execute(query))

    def insert(self, name: str, **values: object) -> None:
        self._transaction.insert_if_new(self._table(name), shelf=self.id, **values)

    def update(self, name: str, which: dict[str, Any], **values: object) -> None:
        update = self._table(name).update().filter_by(shelf=self.id, **which)
        self._transaction.sql.execute(update.values(values))

    def delete(self, name: str, **which: object) -> None:
        self._transaction.sql.execute(self._table(name).delete().filter_by(shelf=self.id, **which))

    def _table(self, name: str) -> Table:
        return self._transaction.tables[name]


def number_of(lesson: pb.Lesson) -> int:
    return int(lesson.id[1:])
