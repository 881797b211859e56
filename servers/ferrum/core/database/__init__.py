"""SQL storage for services, on SQLite or PostgreSQL."""

from ferrum.core.database.database import OUTAGE, Database, Transaction
from ferrum.core.database.migrations import Migration

__all__ = ["OUTAGE", "Database", "Migration", "Transaction"]
