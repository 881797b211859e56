"""What a server offers through its doors, in a form that lists without loading a stub."""

import json
import re
from typing import Any

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from codegen.contract import Contract, ContractError
from codegen.routes import routes
from codegen.schemas import Schemas

_TOOL_NAME = re.compile(r"[a-z][a-z0-9_]{0,29}")
_MAX_DESCRIPTION = 2047


def catalogue(contract: Contract, service: ServiceDescriptor) -> str:
    """The text of a server's catalogue.json."""
    tools = [
        _tool(contract, method)
        for method in service.methods
        if contract.option(method, "tool").name
    ]
    return json.dumps({"tools": tools, "routes": routes(contract, service)}, indent=2) + "\n"


def _tool(contract: Contract, method: MethodDescriptor) -> dict[str, Any]:
    tool = contract.option(method, "tool")
    description = contract.summary(method.full_name)
    problems = {
        f"its name must match {_TOOL_NAME.pattern}": not _TOOL_NAME.fullmatch(tool.name),
        "it streams": method.client_streaming or method.server_streaming,
        "it is kept for people": contract.option(method, "operator_only"),
        f"its description must have 1 to {_MAX_DESCRIPTION} characters": (
            not 0 < len(description) <= _MAX_DESCRIPTION
        ),
    }
    for problem, found in problems.items():
        if found:
            raise ContractError(f"{method.full_name} can't be a tool: {problem}")
    hints = {"readOnlyHint": tool.read_only, "openWorldHint": tool.open_world}
    if not tool.read_only:
        hints |= {"destructiveHint": tool.destructive, "idempotentHint": tool.idempotent}
    return {
        "rpc": method.name,
        "everyday": tool.everyday,
        "definition": {
            "name": tool.name,
            "description": description,
            "inputSchema": Schemas(contract, arguments=True).message(method.input_type),
            "outputSchema": Schemas(contract, arguments=False).message(method.output_type),
            "annotations": hints,
        },
    }
