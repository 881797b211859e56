"""The typed Python client.

async with connect(roots=["."]) as ferrum:
    reply = await ferrum.coding.read_file(path="README.md")

with connect_sync(roots=["."]) as ferrum:
    reply = ferrum.coding.read_file(path="README.md")
"""

from ferrum.client.channel import Channel
from ferrum.client.client import Ferrum, connect
from ferrum.client.context import CallContext
from ferrum.client.errors import (
    DeadlineExceededError,
    FerrumError,
    InternalError,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from ferrum.client.json_reader import from_json
from ferrum.client.json_writer import to_json
from ferrum.client.sync import SyncFerrum, connect_sync

__all__ = [
    "CallContext",
    "Channel",
    "DeadlineExceededError",
    "Ferrum",
    "FerrumError",
    "InternalError",
    "InvalidArgumentError",
    "LimitExceededError",
    "NotFoundError",
    "PermissionDeniedError",
    "PreconditionError",
    "SyncFerrum",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "connect",
    "connect_sync",
    "from_json",
    "to_json",
]
