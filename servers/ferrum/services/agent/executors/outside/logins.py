"""Lends an agent a copy of a login file, and keeps the two the same.

A refresh token can be used once, so whichever of the two missed a renewal would be dead.
The real file isn't shown instead, as an agent saves by renaming, which takes the whole folder.
"""

import json
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from ferrum.services.agent.executors.outside.reading import read_object

log = logging.getLogger(__name__)


class LentLogin:
    def __init__(self, real: Path, copy: Path) -> None:
        self._real, self._copy = Path(os.path.realpath(real)), copy
        self._agreed: dict[str, Any] = {}

    def reconcile(self) -> dict[str, Any]:
        """Carry a renewal on either side to the other, and return the login as it then is."""
        real, copy = read_object(self._real), read_object(self._copy)
        try:
            if real and real != self._agreed:
                _save(self._copy, real)
                self._agreed = real
            elif real and copy != real and _is_renewal(real, copy):
                _save(self._real, copy)
                self._agreed = copy
        except OSError as error:
            log.warning("%s can't be kept up to date: %s", self._real, error)
        return self._agreed


def _is_renewal(old: object, new: object) -> bool:
    """An agent that is refused may log out, which must not log the user out."""
    if not isinstance(old, dict):
        return bool(new) or not isinstance(old, str) or not old
    return isinstance(new, dict) and all(
        _is_renewal(value, new.get(name))
        for name, value in old.items()
        if isinstance(value, dict) or name.lower().endswith(("token", "key"))
    )


def _save(file: Path, login: dict[str, Any]) -> None:
    with tempfile.NamedTemporaryFile("w", dir=file.parent, prefix=file.name, delete=False) as new:
        json.dump(login, new, indent=2)
    os.replace(new.name, file)
