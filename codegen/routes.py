"""The plain HTTP routes that a server's RPCs ask for."""

import re
from typing import Any

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from codegen.contract import Contract, ContractError
from codegen.schemas import Schemas

_PATH = re.compile(r"(/([a-z0-9_.-]+|\{[a-z_]+\}))+")


def routes(contract: Contract, service: ServiceDescriptor) -> list[dict[str, Any]]:
    return [
        _route(contract, m, *place) for m in service.methods if (place := route_of(contract, m))
    ]


def route_of(contract: Contract, method: MethodDescriptor) -> tuple[str, str] | None:
    """The HTTP method and the path, such as ("GET", "/episodes")."""
    route = contract.option(method, "route")
    verb = route.WhichOneof("method")
    return (verb.upper(), getattr(route, verb)) if verb else None


def _route(contract: Contract, method: MethodDescriptor, verb: str, path: str) -> dict[str, Any]:
    unknown = set(re.findall(r"\{(\w+)\}", path)) - set(method.input_type.fields_by_name)
    problems = {
        "that is no path such as /episodes/{id}": not _PATH.fullmatch(path),
        f"its request has no field {', '.join(sorted(unknown))}": unknown,
        "GET is for an RPC that changes nothing": verb == "GET"
        and not contract.changes_nothing(method),
    }
    for problem, found in problems.items():
        if found:
            raise ContractError(f"{method.full_name} can't be at {verb} {path}: {problem}")
    return {
        "rpc": method.name,
        "verb": verb,
        "path": path,
        "description": contract.summary(method.full_name),
        "arguments": Schemas(contract, arguments=True).message(method.input_type),
        "result": Schemas(contract, arguments=False).message(method.output_type),
    }
