"""The terms on which a token may be issued."""

import os
import re
import time

from ferrum.api.access.v1.access_pb2 import CreateTokenRequest
from ferrum.client import InvalidArgumentError
from ferrum.client.context import existing_folder

_NAME = re.compile(r"\w[\w.@-]*")


def checked(request: CreateTokenRequest) -> CreateTokenRequest:
    """The request as it is stored: its name in lower case, and its roots resolved."""
    if not _NAME.fullmatch(request.name):
        raise InvalidArgumentError(
            f"{request.name!r} can't name a token; use letters, digits and ._@-, as in ci-bot",
            field="name",
        )
    if request.HasField("expires_at") and request.expires_at.ToNanoseconds() <= time.time_ns():
        raise InvalidArgumentError(
            f"the expiry {request.expires_at.ToJsonString()} has passed; give a date in the future",
            field="expires_at",
        )
    wanted = CreateTokenRequest()
    wanted.CopyFrom(request)
    wanted.name = request.name.lower()
    wanted.grant.roots[:] = map(_root, request.grant.roots)
    return wanted


def _root(path: str) -> str:
    if not os.path.isabs(path):
        raise InvalidArgumentError(
            f"the root {path!r} is not an absolute path", field="grant.roots"
        )
    return str(existing_folder(path))
