"""The one document of `--json`. The command group uses this too, so it imports nothing heavy."""

import json
import re

import click

_PRINTED = "ferrum.printed_json"
# What JSON lets through that would drive a terminal, reorder its line or not be UTF-8.
_UNRULY = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """The same JSON, safe on a terminal."""
    return _UNRULY.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def print_json(document: object, *, ascii_only: bool = False) -> None:
    click.get_current_context().meta[_PRINTED] = True
    # Bytes, because JSON is UTF-8 whatever the terminal's encoding is.
    click.echo(escaped(json.dumps(document, indent=2, ensure_ascii=ascii_only)).encode())


def print_json_error(message: str) -> None:
    """Unless the command had printed its document before it failed, as a server does."""
    if not click.get_current_context().meta.get(_PRINTED):
        print_json({"error": message})
