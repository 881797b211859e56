"""What a server offers through its doors, in a form that lists without loading a stub."""

import json

from google.protobuf.descriptor import ServiceDescriptor

from codegen.contract import Contract
from codegen.offers import prompts, resources, tools
from codegen.routes import routes


def catalogue(contract: Contract, service: ServiceDescriptor) -> str:
    """The text of a server's catalogue.json."""
    offers = {
        "tools": tools(contract, service),
        "resources": resources(contract, service),
        "prompts": prompts(contract, service),
        "routes": routes(contract, service),
    }
    return json.dumps(offers, indent=2) + "\n"
