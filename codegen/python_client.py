"""The typed Python clients, async and sync: a class for each service, and one for them all."""

import keyword

from google.protobuf.descriptor import (
    Descriptor,
    EnumDescriptor,
    FieldDescriptor,
    FileDescriptor,
    ServiceDescriptor,
)

from codegen.contract import Contract, ContractError, map_value, snake_case
from codegen.rendering import render

_SCALARS = {
    FieldDescriptor.TYPE_BOOL: "bool",
    FieldDescriptor.TYPE_BYTES: "bytes",
    FieldDescriptor.TYPE_DOUBLE: "float",
    FieldDescriptor.TYPE_FLOAT: "float",
    FieldDescriptor.TYPE_STRING: "str",
}


def all_clients(servers: list[str]) -> str:
    """The text of api/clients.py."""
    return render("clients.py", servers=servers)


def service_client(contract: Contract, service: ServiceDescriptor) -> str:
    """The text of a service's client module."""
    names = _Names()
    methods = [
        {
            "rpc": method.name,
            "name": snake_case(method.name),
            "summary": contract.summary(method.full_name).replace("\\", "\\\\").replace('"', "'"),
            "streams": method.server_streaming,
            "request": names.of(method.input_type),
            "response": names.of(method.output_type),
            "parameters": {
                field.name: names.parameter(field, contract.option(field, "rules").required)
                for field in method.input_type.fields
            },
        }
        for method in service.methods
    ]
    return render(
        "client.py",
        service=service.name,
        module=names.module(service.file),
        methods=methods,
        imports=sorted(names.imports),
    )


class _Names:
    """Python's names for proto types, and the imports that they need."""

    def __init__(self) -> None:
        self.imports: set[tuple[str, str]] = set()

    def module(self, file: FileDescriptor) -> str:
        package, _, stem = file.name.removesuffix(".proto").replace("/", ".").rpartition(".")
        self.imports.add((package, f"{stem}_pb2"))
        return f"{stem}_pb2"

    def of(self, kind: Descriptor | EnumDescriptor) -> str:
        return self.module(kind.file) + kind.full_name.removeprefix(kind.file.package)

    def parameter(self, field: FieldDescriptor, required: bool) -> str:
        if keyword.iskeyword(field.name):
            raise ContractError(f"{field.full_name} is named after a Python keyword")
        if value := map_value(field):
            annotation = f"Mapping[str, {self._single(value)}]"
        elif field.is_repeated:
            annotation = f"Iterable[{self._single(field)}]"
        else:
            annotation = self._single(field)
        return annotation if required else f"{annotation} | None = None"

    def _single(self, field: FieldDescriptor) -> str:
        if field.message_type:
            return self.of(field.message_type)
        if field.enum_type:
            return f"{self.of(field.enum_type)}.ValueType"
        return _SCALARS.get(field.type, "int")
