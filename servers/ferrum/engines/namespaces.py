"""Which namespace a request means, for the servers whose records follow a repository."""

import re
from typing import Protocol

from ferrum.client import CallContext, InvalidArgumentError

_PERSONAL = "personal"


class Addressed(Protocol):
    @property
    def namespace(self) -> str: ...

    @property
    def workspace(self) -> str: ...


def named_namespace(request: Addressed, context: CallContext) -> str | None:
    """The one that it names, or the caller's own if there is no root. None means the workspace's.

    Raises InvalidArgumentError.
    """
    if not request.namespace and (context.roots or request.workspace):
        return None
    name = request.namespace or (_PERSONAL if context.principal == "local" else context.principal)
    if name != name.strip() or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InvalidArgumentError(
            f"the namespace {name!r} has a control character, or a space at one end; remove it",
            field="namespace",
        )
    return name
