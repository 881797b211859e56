"""Projects, decisions and tasks: memories whose key is made of their title."""

from sqlalchemy import RowMapping

from ferrum.api.memory.v1 import memories_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.engines.retrieval import Prepared
from ferrum.services.memory import links
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.reading import current, find, require
from ferrum.services.memory.store import Store
from ferrum.services.memory.writing import Writer, folded, new_memory, prepare

KINDS = {
    pb.RECORD_KIND_PROJECT: "project",
    pb.RECORD_KIND_DECISION: "decision",
    pb.RECORD_KIND_TASK: "task",
}
PART_OF = "part_of"


async def store_record(
    store: Store, namespace: Namespace, request: pb.StoreRecordRequest
) -> pb.StoreRecordResponse:
    kind, title, project = KINDS[request.kind], _line(request.title), _line(request.project)
    if not title:
        raise InvalidArgumentError("`title` is blank; give it some words", field="title")
    if project and kind == "project":
        raise InvalidArgumentError(
            "a project takes no `project`; memory_link can join two", field="project"
        )
    key = _key(kind, title, project)
    embedded: dict[str, Prepared] = {}

    def attempt(transaction: Transaction) -> pb.StoreRecordResponse | list[pb.Memory]:
        """The reply, or else the memories that must be embedded first."""
        memories = [_revised(find(transaction, namespace, key=key), kind, title, key, request)]
        if project and not find(transaction, namespace, key=_key("project", project)):
            memories.append(new_memory(project, kind="project", key=_key("project", project)))
        if missing := [memory for memory in memories if memory.key + memory.text not in embedded]:
            return missing
        prepared = {memory.id: embedded[memory.key + memory.text] for memory in memories}
        writer = Writer(transaction, store.corpus, namespace, prepared)
        stored, *_ = [writer.add(memory) for memory in memories]
        writer.finish()
        if project:
            part = require(transaction, namespace, key=key)
            whole = require(transaction, namespace, key=_key("project", project))
            links.add(transaction, part["number"], PART_OF, whole["number"])
        return pb.StoreRecordResponse(id=stored.id, key=key, superseded=stored.superseded or None)

    # Embedding happens between transactions, when someone else may change the record.
    while isinstance(outcome := await store.write(attempt), list):
        prepared = await prepare(store, namespace, outcome)
        embedded |= {memory.key + memory.text: prepared[memory.id] for memory in outcome}
    return outcome


def link(
    namespace: Namespace, request: pb.LinkMemoriesRequest, transaction: Transaction
) -> pb.LinkMemoriesResponse:
    def end(name: str) -> RowMapping:
        return current(transaction, namespace, name) or require(transaction, namespace, id=name)

    source, target = end(request.source), end(request.target)
    if source["number"] == target["number"]:
        raise InvalidArgumentError(
            "`source` and `target` are the same memory; name two", field="target"
        )
    change = links.remove if request.remove else links.add
    change(transaction, source["number"], request.relation, target["number"])
    made = pb.Link(source=source["id"], relation=request.relation, target=target["id"])
    return pb.LinkMemoriesResponse(link=made)


def _key(kind: str, title: str, project: str = "") -> str:
    return (f"{kind}:{project} / {title}" if project else f"{kind}:{title}").lower()


def _line(text: str) -> str:
    return " ".join(text.split())


def _revised(
    old: RowMapping | None, kind: str, title: str, key: str, request: pb.StoreRecordRequest
) -> pb.Memory:
    details, status = (old["text"].partition("\n\n")[2], old["status"]) if old else ("", "")
    if request.HasField("text"):
        details = request.text
    if request.HasField("status"):
        status = _line(folded(request.status))
    return new_memory(
        f"{title}\n\n{details}" if details else title,
        kind=kind,
        key=key,
        status=status or ("open" if kind == "task" else ""),
    )
