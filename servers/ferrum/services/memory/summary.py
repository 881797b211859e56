"""Where projects stand, as Markdown that is put together from their records."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sqlalchemy import select

from ferrum.api.memory.v1 import memories_pb2 as pb
from ferrum.client import NotFoundError
from ferrum.core.database import Transaction
from ferrum.core.paging import PAGE_BYTES
from ferrum.services.memory.links import select_links
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.records import KINDS, PART_OF
from ferrum.services.memory.store import from_row

_TITLE_LENGTH = 200
_DETAILS_LENGTH = 240


def summarize(
    namespace: Namespace, request: pb.SummarizeRecordsRequest, transaction: Transaction
) -> pb.SummarizeRecordsResponse:
    table = transaction.tables["memories"]
    query = select(table).where(
        namespace.holds(table), table.c.kind.in_(KINDS.values()), table.c.passage.is_not(None)
    )
    rows = transaction.sql.execute(query.order_by(table.c.number)).mappings()
    records = {row["id"]: from_row(row, pb.Memory) for row in rows}
    links = transaction.sql.execute(select_links(transaction, namespace)).mappings()
    outline = _Outline(records, [from_row(row, pb.Link) for row in links])
    text = "\n".join(outline.lines(request.project)).strip() or "There are no records."
    if len(text.encode()) > PAGE_BYTES:
        kept = text.encode()[:PAGE_BYTES].rpartition(b"\n")[0].decode()
        text = f"{kept}\n\nThe rest is left out. Name one `project`, or use memory_list."
    return pb.SummarizeRecordsResponse(summary=text)


class _Outline:
    def __init__(self, records: dict[str, pb.Memory], links: list[pb.Link]) -> None:
        self._records = records
        self._projects = {id: one for id, one in records.items() if one.kind == "project"}
        self._wholes: dict[str, list[str]] = defaultdict(list)
        self._relations: dict[str, list[str]] = defaultdict(list)
        for link in links:
            source, target = records.get(link.source), records.get(link.target)
            if source is None:
                continue
            in_project = link.target in self._projects and link.source not in self._projects
            if link.relation == PART_OF and in_project:
                self._wholes[link.source].append(link.target)
            else:
                name = f'"{_title(target)}"' if target else link.target
                self._relations[link.source].append(f"{link.relation} {name}")

    def lines(self, project: str) -> Iterator[str]:
        wanted = " ".join(project.split()).lower()
        projects = [p for p in self._projects.values() if wanted in ("", _title(p).lower())]
        if wanted and not projects:
            raise NotFoundError(
                f"there is no project {project!r}; leave `project` out to see all", field="project"
            )
        parts = [record for record in self._records.values() if record.kind != "project"]
        for whole in projects:
            yield f"\n# {_title(whole)}{_status(whole)}"
            if about := (_details(whole) + self._links(whole)).strip():
                yield f"\n{about}"
            yield from self._parts([part for part in parts if whole.id in self._wholes[part.id]])
        if not wanted and (loose := [part for part in parts if not self._wholes[part.id]]):
            yield "\n# In no project"
            yield from self._parts(loose)

    def _parts(self, parts: list[pb.Memory]) -> Iterator[str]:
        for kind in ("decision", "task"):
            if some := [part for part in parts if part.kind == kind]:
                counts = Counter(part.status for part in some if part.status)
                tally = ", ".join(f"{count} {status}" for status, count in counts.most_common())
                yield f"\n## {kind.capitalize()}s{_after_colon(tally)}\n"
            for part in some:
                about = _after_colon(_details(part)) + self._links(part)
                yield f"- {_title(part)}{_status(part)}{about}"

    def _links(self, record: pb.Memory) -> str:
        relations = "; ".join(self._relations[record.id])
        return f" ({relations})" if relations else ""


def _title(record: pb.Memory) -> str:
    return _short(record.text.strip().partition("\n")[0], _TITLE_LENGTH)


def _details(record: pb.Memory) -> str:
    return _short(record.text.strip().partition("\n")[2], _DETAILS_LENGTH)


def _status(record: pb.Memory) -> str:
    return f" [{record.status}]" if record.status else ""


def _after_colon(text: str) -> str:
    return f": {text}" if text else ""


def _short(text: str, length: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[:length]}…"
