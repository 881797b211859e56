"""`ferrum proto`."""

import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import click

import ferrum
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import show

_HEADER = "// Written by `ferrum proto export`."


def _like(pattern: str, example: str) -> Callable[[object, object, str], str]:
    def check(_context: object, _parameter: object, value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise click.BadParameter(f"{value!r} is not a name such as {example}")
        return value

    return check


@click.group("proto")
def command() -> None:
    """Export the protos, for clients in other languages."""


@command.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--go-module",
    default="example.com/gen",
    show_default=True,
    metavar="PATH",
    callback=_like(r"[\w.~-]+(/[\w.~-]+)*", "example.com/app/gen"),
    help="The import path of the folder that Go code will be generated into.",
)
@click.option(
    "--java-package",
    default="ferrum.api",
    show_default=True,
    metavar="NAME",
    callback=_like(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*", "com.example.ferrum"),
    help="The package that Java code will be under.",
)
@json_option
def export(folder: Path, go_module: str, java_package: str, as_json: bool) -> None:
    """Write the protos under DIR, with options for Go and Java.

    They import only each other and google/protobuf, which comes with protoc and buf. An earlier
    export is replaced, and no other file is.
    """
    files = {
        folder / name: _with_options(name, text, go_module, java_package)
        for name, text in _protos().items()
    }
    try:
        for path in files:
            if path.exists() and _HEADER.encode() not in path.read_bytes():
                raise click.UsageError(f"{path} isn't from an export; move it, or use another DIR")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
    except OSError as error:
        raise click.UsageError(f"can't write {error.filename}: {error.strerror}") from None
    line = f"Wrote {len(files)} protos under {click.format_filename(folder / 'ferrum')}."
    show({"files": list(map(str, files))}, as_json, [line])


def _protos() -> dict[PurePosixPath, str]:
    """A wheel has them beside the stubs, and a checkout in another folder of the namespace."""
    return {
        PurePosixPath("ferrum", *path.relative_to(part).parts): path.read_text("utf-8")
        for part in ferrum.__path__
        for path in sorted(Path(part).glob("api/**/*.proto"))
    }


def _with_options(name: PurePosixPath, text: str, go_module: str, java_package: str) -> str:
    _, _, server, version = name.parent.parts
    options = {
        "go_package": f'"{go_module}/{name.parent};{server}{version}"',
        "java_multiple_files": "true",
        "java_outer_classname": f'"{name.stem.title().replace("_", "")}Proto"',
        "java_package": f'"{java_package}.{server}.{version}"',
    }
    *_, last = re.finditer(r'^(package [\w.]+|import "[^"]+");\n', text, re.MULTILINE)
    lines = "".join(f"option {option} = {value};\n" for option, value in options.items())
    return f"{_HEADER}\n{text[: last.end()]}\n{lines}{text[last.end() :]}"
