"""What the launcher is told. Only type checkers import it: `typing` would slow every start."""

from typing import TypedDict


class Description(TypedDict):
    """A job. The fields from `loopback` on are explained in the back ends' `Confinement`."""

    argv: list[str]
    environment: dict[str, str]
    folder: str
    stdin: str
    memory_bytes: int
    file_bytes: int
    loopback: bool
    network: bool
    confined: bool
    tasks: int
    namespaces: bool
    landlock: bool
    readable: list[str]
    writable: list[str]
    profile: str
    parameters: dict[str, str]
