"""Calls that only keep a run's records. One that fails or hangs must not end the run."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import Ferrum, FerrumError

_CALL_SECONDS = 30


def briefly(ferrum: Ferrum) -> Ferrum:
    """A client whose calls fail if they haven't ended soon."""
    return ferrum.using(replace(ferrum.context, deadline=time.time() + _CALL_SECONDS))


def note_once(run: pb.Run, consequence: str, error: FerrumError) -> None:
    if not any(note.startswith(consequence) for note in run.notes):
        run.notes.append(f"{consequence}: {error}")


@contextmanager
def noting_failure(run: pb.Run, consequence: str) -> Iterator[None]:
    """A call that fails ends the block, and the run gets a note of it."""
    try:
        yield
    except FerrumError as error:
        note_once(run, consequence, error)
