"""Copies of a workspace for jobs that can't have an overlay, reused from one job to the next."""

from ferrum.services.runner.copies.copy import Copy
from ferrum.services.runner.copies.shelf import copy_of, drop_idle_copies

__all__ = ["Copy", "copy_of", "drop_idle_copies"]
