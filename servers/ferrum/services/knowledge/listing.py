"""What the libraries hold, a page at a time."""

from functools import partial

from sqlalchemy import func, select

from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.core.database import Transaction
from ferrum.core.paging import Page
from ferrum.core.text import printable
from ferrum.services.knowledge.reach import View
from ferrum.services.knowledge.rows import restored, within
from ferrum.services.knowledge.sources import Kind
from ferrum.services.knowledge.store import Store

_LISTED_FOLDERS = 100


async def list_documents(store: Store, view: View, page: Page) -> pb.ListDocumentsResponse:
    """The first page also has the folders that are followed."""
    reply = await store.database.read(partial(_documents, view, page))
    if not page.position:
        sources = await store.sources(view)
        folders = [source for source in sources if source.kind in (Kind.FOLDER, Kind.MOUNT)]
        for folder in folders[:_LISTED_FOLDERS]:
            reply.folders.add(path=printable(folder.path), library=folder.library)
    return reply


def _documents(view: View, page: Page, transaction: Transaction) -> pb.ListDocumentsResponse:
    documents = transaction.tables["documents"]
    seen = within(documents, view)
    query = page.of_numbered(select(documents).where(seen), documents.c.id, oldest_first=True)
    rows, token = page.cut(transaction.sql.execute(query).all(), lambda row: row.id)
    total = select(func.count(documents.c.id)).where(seen)
    return pb.ListDocumentsResponse(
        documents=[
            pb.Document(
                path=printable(restored(row.path)),
                library=row.library,
                passages=row.passages,
                problem=row.problem,
            )
            for row in rows
        ],
        next_page_token=token,
        total=transaction.sql.execute(total).scalar_one(),
    )
