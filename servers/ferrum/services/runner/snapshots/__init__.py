"""A content-addressed store of the trees that jobs ran on."""

from ferrum.services.runner.snapshots.collecting import Collected
from ferrum.services.runner.snapshots.objects import Snapshot
from ferrum.services.runner.snapshots.store import Snapshots

__all__ = ["Collected", "Snapshot", "Snapshots"]
