"""What a command writes: results to standard output or a file, and remarks to standard error."""

import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click
from google.protobuf.message import Message

from ferrum.cli.common.json_output import print_json
from ferrum.client import InvalidArgumentError, to_json

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """With its escape codes spelled out: a file's name or an agent's words could hold some."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(lines: Iterable[str], err: bool = False) -> None:
    for line in lines:
        click.echo(harmless(line), err=err)


def note(text: str) -> None:
    if text:
        say([f"Note: {text}"], err=True)


def show(result: Message | Mapping[str, object], as_json: bool, lines: Iterable[str]) -> None:
    """A command's result, as JSON or in words."""
    if as_json:
        print_json(to_json(result) if isinstance(result, Message) else result)
    else:
        say(lines)


def show_patch(result: Message, as_json: bool, patch: bytes) -> None:
    """In a pipe it is exact, for `git apply`."""
    if as_json or sys.stdout.isatty():
        text = patch.decode(errors="replace")
        show(to_json(result) | {"patch": text}, as_json, text.splitlines())
    else:
        click.echo(patch, nl=False)


def write_file(file: Path, text: str) -> None:
    try:
        file.write_bytes(text.encode())
    except OSError as error:
        raise InvalidArgumentError(f"can't write {file}: {error.strerror}") from error


@contextmanager
def replacing(name: str) -> Iterator[IO[bytes]]:
    """The file is private, and an export that fails leaves the one before it as it was."""
    if name == "-":
        yield sys.stdout.buffer
        return
    path = Path(os.path.realpath(name))
    if not path.parent.is_dir() or (os.path.exists(name) and not os.path.isfile(name)):
        raise InvalidArgumentError(f"{name} is not a regular file in an existing folder")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(0o600)
        with draft.open("wb") as output:
            yield output
        draft.replace(path)
