"""No sandbox, for a user who asks for none. The job still has a copy, limits and a clean-up."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ferrum.services.runner.limits import Limits
from ferrum.services.runner.sandboxes.base import NETWORK_GAP, STRAY_GAP, Cell, Confinement
from ferrum.services.runner.sandboxes.unmounted import unmounted_cell
from ferrum.services.runner.view import View


class Unconfined:
    name = "unconfined"

    def gaps(self, view: View) -> list[str]:
        gaps = [
            "anything that the user can do: there is no sandbox, whatever the policy says",
            "reading and changing all the user's files, with the workspace, .git and Ferrum's data",
            NETWORK_GAP,
            "signalling and inspecting the user's other processes, and connecting to Unix sockets",
        ]
        return gaps if sys.platform == "linux" else [*gaps, STRAY_GAP]

    @contextmanager
    def cell(self, view: View, limits: Limits, scratch: Path) -> Iterator[Cell]:
        confinement = Confinement(confined=False, loopback=False, network=True)
        with unmounted_cell(view, scratch) as cell:
            yield replace(cell, confinement=confinement)
