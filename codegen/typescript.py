"""The TypeScript package's types, and the descriptors from which it builds its methods."""

import base64
import textwrap
from collections.abc import Iterable, Iterator

from google.protobuf.descriptor import (
    Descriptor,
    EnumDescriptor,
    FieldDescriptor,
    FileDescriptor,
    MethodDescriptor,
    ServiceDescriptor,
)
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto

from codegen.contract import TIMESTAMP, VALUE, Contract, map_value, server_name
from codegen.rendering import render
from codegen.schemas import enum_names

_WIDTH = 100
_OPTIONS = "ferrum/api/options/v1/options.proto"
_PLAIN = {TIMESTAMP: "Date", VALUE: "Value"}
_SCALARS = {
    FieldDescriptor.CPPTYPE_BOOL: "boolean",
    FieldDescriptor.CPPTYPE_INT64: "bigint",
    FieldDescriptor.CPPTYPE_STRING: "string",
    FieldDescriptor.CPPTYPE_UINT64: "bigint",
}


def typescript_modules(contract: Contract) -> dict[str, str]:
    """The text of each generated module, by file name."""
    services = {server_name(service): service for service in contract.services}
    files = dict.fromkeys(_with_imports(service.file for service in contract.services))
    comments = {name: _comment(contract, services[name].full_name, "  ") for name in services}
    return {f"{name}.ts": _Module(contract, services[name]).text() for name in services} | {
        "index.ts": render("index.ts", servers=comments),
        "descriptors.ts": render("descriptors.ts", files={f.name: _encoded(f) for f in files}),
    }


class _Module:
    """A server's methods, and every type that they mention.

    A message has two forms. Sent, it needs only its required fields. Received, it has all but
    those that can be unset.
    """

    def __init__(self, contract: Contract, service: ServiceDescriptor) -> None:
        self._contract = contract
        self._service = service
        self._mentioned: list[tuple[Descriptor | EnumDescriptor, bool]] = []
        self._has_values = False

    def text(self) -> str:
        methods = [self._method(method) for method in self._service.methods]
        # The list grows while it is read, as types mention further types.
        types = [self._declaration(kind, sent) for kind, sent in self._mentioned]
        return render("server.ts", methods=methods, types=types, has_values=self._has_values)

    def _method(self, method: MethodDescriptor) -> str:
        needed = any(map(self._required, method.input_type.fields))
        request = f"request{'' if needed else '?'}: {self._mention(method.input_type, True)}"
        result = "AsyncIterableIterator" if method.server_streaming else "Promise"
        name = method.name[0].lower() + method.name[1:]
        return (
            f"{_comment(self._contract, method.full_name, '  ')}  {name}({request}, "
            f"options?: CallOptions): {result}<{self._mention(method.output_type, False)}>;"
        )

    def _declaration(self, kind: Descriptor | EnumDescriptor, sent: bool) -> str:
        comment = _comment(self._contract, kind.full_name)
        name = self._mention(kind, sent)
        if isinstance(kind, EnumDescriptor):
            values = "".join(
                f'\n{_comment(self._contract, f"{kind.full_name}.{value.name}", "  ")}  | "{shown}"'
                for shown, value in zip(enum_names(kind), kind.values, strict=True)
            )
            return f"{comment}export type {name} ={values};"
        if not kind.fields:  # an empty interface would accept any object
            return f"{comment}export type {name} = Record<string, never>;"
        fields = "".join(self._field(field, sent) for field in kind.fields)
        return f"{comment}export interface {name} {{\n{fields}}}"

    def _field(self, field: FieldDescriptor, sent: bool) -> str:
        value = map_value(field)
        annotation = self._single(value or field, sent)
        if value:
            annotation = f"Record<string, {annotation}>"
        elif field.is_repeated:
            item = f"({annotation})" if "|" in annotation else annotation
            annotation = f"readonly {item}[]" if sent else f"{item}[]"
        optional = not self._required(field) if sent else field.has_presence
        comment = _comment(self._contract, field.full_name, "  ")
        return f"{comment}  {field.camelcase_name}{'?' if optional else ''}: {annotation};\n"

    def _single(self, field: FieldDescriptor, sent: bool) -> str:
        if kind := field.message_type or field.enum_type:
            self._has_values |= kind.full_name == VALUE
            return _PLAIN.get(kind.full_name) or self._mention(kind, sent)
        if field.type == FieldDescriptor.TYPE_BYTES:
            return "Uint8Array"
        scalar = _SCALARS.get(field.cpp_type, "number")
        return "bigint | number" if sent and scalar == "bigint" else scalar

    def _mention(self, kind: Descriptor | EnumDescriptor, sent: bool) -> str:
        sent = sent and isinstance(kind, Descriptor)
        if (kind, sent) not in self._mentioned:
            self._mentioned.append((kind, sent))
        name = kind.full_name.removeprefix(f"{kind.file.package}.").replace(".", "_")
        if kind.file.package != self._service.file.package:
            name = kind.file.package.split(".")[-2].capitalize() + name
        if isinstance(kind, Descriptor) and name.endswith("Request"):
            return name if sent else f"{name}Output"
        return f"{name}Input" if sent else name

    def _required(self, field: FieldDescriptor) -> bool:
        return bool(self._contract.option(field, "rules").required)


def _comment(contract: Contract, full_name: str, indent: str = "") -> str:
    # A glob such as **/*.py would end the comment.
    paragraphs = [text.replace("*/", "*\\/") for text in contract.comment(full_name)]
    if not paragraphs:
        return ""
    if len(paragraphs) == 1 and len(line := f"{indent}/** {paragraphs[0]} */") <= _WIDTH:
        return f"{line}\n"
    margin = f"{indent} * "
    body = f"\n{indent} *\n".join(
        textwrap.fill(text, _WIDTH, initial_indent=margin, subsequent_indent=margin)
        for text in paragraphs
    )
    return f"{indent}/**\n{body}\n{indent} */\n"


def _with_imports(files: Iterable[FileDescriptor]) -> Iterator[FileDescriptor]:
    """Each file after its imports. The runtime has Google's, and has no use for options."""
    for file in files:
        if file.name != _OPTIONS and file.package != "google.protobuf":
            yield from _with_imports(file.dependencies)
            yield file


def _encoded(file: FileDescriptor) -> str:
    """What the wire format needs of a file's descriptor, in base64."""
    proto = FileDescriptorProto.FromString(file.serialized_pb)
    proto.ClearField("source_code_info")
    proto.dependency[:] = [name for name in proto.dependency if name != _OPTIONS]
    for service in proto.service:
        for method in service.method:
            method.ClearField("options")
    _strip_fields(proto.message_type)
    return base64.b64encode(proto.SerializeToString(deterministic=True)).decode()


def _strip_fields(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        _strip_fields(message.nested_type)
        for field in message.field:
            field.ClearField("options")
            field.ClearField("json_name")
