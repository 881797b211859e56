"""The compiled protos, with their comments and options.

Nothing of `ferrum` is imported here, so that codegen runs when the generated code is broken.
"""

import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import (
    Descriptor,
    FieldDescriptor,
    MethodDescriptor,
    ServiceDescriptor,
)
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet, MethodOptions

CONTENT = "ferrum.api.common.v1.Content"
PROGRESS = "ferrum.api.common.v1.Progress"
VALUE = "ferrum.api.common.v1.Value"
TIMESTAMP = "google.protobuf.Timestamp"


class ContractError(Exception):
    """A proto breaks a rule that the generated code or an MCP client relies on."""


class Contract:
    """What a set of proto files declares."""

    def __init__(self, files: Iterable[FileDescriptorProto]) -> None:
        # A pool of its own, so that the stubs of an earlier run play no part.
        self._pool = descriptor_pool.DescriptorPool()
        self._comments: dict[str, str] = {}
        self.services: list[ServiceDescriptor] = []
        for file in files:
            self._pool.Add(file)
            self._comments.update(_comments(file))
            self.services += self._pool.FindFileByName(file.name).services_by_name.values()

    def comment(self, full_name: str) -> list[str]:
        """The paragraphs of a declaration's comment, each on one line."""
        paragraphs = re.split(r"\n\s*\n", self._comments.get(full_name, ""))
        return [" ".join(paragraph.split()) for paragraph in paragraphs if paragraph.strip()]

    def summary(self, full_name: str) -> str:
        return next(iter(self.comment(full_name)), "")

    def option(self, declaration: MethodDescriptor | FieldDescriptor, name: str) -> Any:
        """The value of one of the options in options.proto."""
        options = declaration.GetOptions()
        kind = self._pool.FindMessageTypeByName(options.DESCRIPTOR.full_name)
        extension = self._pool.FindExtensionByName(f"ferrum.api.options.v1.{name}")
        parsed: Any = message_factory.GetMessageClass(kind).FromString(options.SerializeToString())
        return parsed.Extensions[extension]

    def changes_nothing(self, method: MethodDescriptor) -> bool:
        level = method.GetOptions().idempotency_level
        return self.option(method, "tool").read_only or level == MethodOptions.NO_SIDE_EFFECTS


def compile_protos(
    includes: list[Path], files: list[Path], out: Path, *, typed: bool = False
) -> Contract:
    """Write the Python stubs of `files` under `out`, and with `typed` their .pyi files too."""
    descriptors = out / "descriptors.binpb"
    plugins = ("mypy", "mypy_grpc") if typed else ()
    programs = Path(sys.executable).parent
    protoc = subprocess.run(
        [
            *(sys.executable, "-m", "grpc_tools.protoc"),
            *(f"--proto_path={folder}" for folder in includes),
            *(f"--plugin={programs / f'protoc-gen-{name}'}" for name in plugins),
            *(f"--{kind}_out={out}" for kind in ("python", "grpc_python")),
            *(f"--{kind}_out=quiet:{out}" for kind in plugins),
            f"--descriptor_set_out={descriptors}",
            *("--include_imports", "--include_source_info"),
            *map(str, files),
        ],
        capture_output=True,
        text=True,
    )
    if protoc.returncode:
        raise ContractError(protoc.stderr.strip())
    compiled = FileDescriptorSet.FromString(descriptors.read_bytes())
    descriptors.unlink()
    return Contract(compiled.file)


def server_name(service: ServiceDescriptor) -> str:
    """`coding`, for a service in the package ferrum.api.coding.v1."""
    return service.file.package.split(".")[-2]


def map_value(field: FieldDescriptor) -> FieldDescriptor | None:
    """The field that describes a map's values, or None if `field` isn't a map."""
    entry: Descriptor | None = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def _comments(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    for location in file.source_code_info.location:
        if location.leading_comments and (name := _declaration_at(file, list(location.path))):
            yield name, location.leading_comments


def _declaration_at(file: FileDescriptorProto, path: list[int]) -> str | None:
    """A declaration's path is pairs of a field number and an index, from the file down."""
    if len(path) % 2:
        return None
    node: Any = file
    names = [file.package]
    for number, index in zip(path[::2], path[1::2], strict=True):
        field = node.DESCRIPTOR.fields_by_number[number]
        if not field.is_repeated:
            return None
        node = getattr(node, field.name)[index]
        names.append(getattr(node, "name", ""))
    return ".".join(names)
