"""Named property graphs in SQLite, in PostgreSQL or in memory."""

from ferrum.services.graph.storage.editor import SqlEditor
from ferrum.services.graph.storage.store import Store
from ferrum.services.graph.storage.view import SqlView

__all__ = ["SqlEditor", "SqlView", "Store"]
