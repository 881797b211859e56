"""Which back end a job gets. There is none that leaves it unconfined."""

from functools import lru_cache
from pathlib import Path

from ferrum.client import CallContext
from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.core.workspace import find_program
from ferrum.services.runner.sandboxes.base import Sandbox, UnusableError
from ferrum.services.runner.sandboxes.bubblewrap import Bubblewrap
from ferrum.services.runner.sandboxes.landlock import Landlock

_TRIED = {
    "auto": ("bubblewrap", "landlock"),
    "bubblewrap": ("bubblewrap",),
    "landlock": ("landlock",),
}


def choose_sandbox(context: CallContext, workspace: Path) -> Sandbox:
    """The strongest back end that the caller allows and that works here.

    Raises:
        PreconditionError: There is none.
    """
    if context.sandbox not in _TRIED:
        raise InvalidArgumentError(
            f"there is no sandbox {context.sandbox!r}; use one of {', '.join(_TRIED)}"
        )
    return _probe(context.sandbox, find_program("bwrap", context), workspace)


# A failure isn't cached, so the remedy takes effect without a restart.
@lru_cache(maxsize=256)
def _probe(wanted: str, bwrap: str | None, workspace: Path) -> Sandbox:
    reasons = []
    for name in _TRIED[wanted]:
        try:
            return Bubblewrap.probe(bwrap, workspace) if name == "bubblewrap" else Landlock.probe()
        except UnusableError as error:
            reasons.append(str(error))
    if wanted != "auto":
        reasons.append("FERRUM_SANDBOX=auto would try the other sandbox too")
    raise PreconditionError(f"no sandbox works, so the command didn't run: {'. '.join(reasons)}")
