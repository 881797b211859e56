"""What a check says."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "note", "warning", "failed"]
    """A note is about something that isn't set up and needn't be."""
    detail: str
    remedy: str = ""
