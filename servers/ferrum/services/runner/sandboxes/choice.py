"""Which back end a job gets. It is never left unconfined unless the caller names that."""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from ferrum.client import CallContext
from ferrum.client.errors import InvalidArgumentError, PreconditionError
from ferrum.core.workspace import find_program
from ferrum.services.runner.sandboxes.base import Sandbox, SandboxSettings, UnusableError
from ferrum.services.runner.sandboxes.bubblewrap import Bubblewrap
from ferrum.services.runner.sandboxes.container import Container
from ferrum.services.runner.sandboxes.gvisor import Gvisor
from ferrum.services.runner.sandboxes.landlock import Landlock
from ferrum.services.runner.sandboxes.microvm import QEMU, MicroVm
from ferrum.services.runner.sandboxes.seatbelt import Seatbelt
from ferrum.services.runner.sandboxes.unconfined import Unconfined

__all__ = ["NAMES", "SandboxSettings", "choose_sandbox"]

_LINUX_ONLY = ("bubblewrap", "landlock", "gvisor", "microvm")
NAMES = ("auto", *_LINUX_ONLY, "seatbelt", "docker", "podman", "unconfined")


def choose_sandbox(
    context: CallContext, workspace: Path, settings: SandboxSettings | None = None
) -> Sandbox:
    """The back end that the caller names or, for `auto`, the strongest light one that works.

    Raises:
        PreconditionError: It doesn't work here, or none does.
    """
    if context.sandbox not in NAMES:
        raise InvalidArgumentError(
            f"there is no sandbox {context.sandbox!r}; use one of {', '.join(NAMES)}"
        )
    light = ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]
    reasons = []
    for name in light if context.sandbox == "auto" else [context.sandbox]:
        try:
            return _probe(name, context, workspace, settings or SandboxSettings())
        except UnusableError as error:
            reasons.append(str(error))
    if context.sandbox != "auto":
        reasons.append(f"The sandbox `auto` would try {' and '.join(light)}")
    raise PreconditionError(f"no sandbox works, so the command didn't run: {'. '.join(reasons)}")


def _probe(name: str, context: CallContext, workspace: Path, settings: SandboxSettings) -> Sandbox:
    find = partial(find_program, context=context)
    if name in _LINUX_ONLY and sys.platform != "linux":
        raise UnusableError(f"{name} needs Linux")
    match name:
        case "bubblewrap":
            return Bubblewrap.probe(find("bwrap"), workspace)
        case "landlock":
            return Landlock.probe()
        case "gvisor":
            return _remembered(Gvisor.probe, find("runsc"))
        case "microvm":
            jail = Bubblewrap.probe(find("bwrap"), workspace)
            return MicroVm.probe(jail, find(QEMU), find("busybox"), settings.kernel)
        case "seatbelt":
            return _remembered(Seatbelt.probe)
        case "docker" | "podman":
            return Container.probe(name, find(name), settings.image, context.environment)
        case "unconfined":
            return Unconfined()
    raise AssertionError(name)


# A failure isn't remembered, so the remedy takes effect without a restart.
@lru_cache
def _remembered(probe: Callable[..., Sandbox], *arguments: object) -> Sandbox:
    return probe(*arguments)
