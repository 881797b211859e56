"""JSON Schemas in the narrow dialect that every MCP client accepts.

That dialect has no `$ref`, no `oneOf` or `anyOf`, a type on every property, `items` on every
array, and strings for enums.
"""

from typing import Any

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from codegen.contract import TIMESTAMP, VALUE, Contract, ContractError, map_value, snake_case

Schema = dict[str, Any]

_JSON_TYPES = {
    FieldDescriptor.CPPTYPE_BOOL: "boolean",
    FieldDescriptor.CPPTYPE_DOUBLE: "number",
    FieldDescriptor.CPPTYPE_FLOAT: "number",
    FieldDescriptor.CPPTYPE_STRING: "string",
}
_DEEPEST_RESULT = 3
_GENEROUS_LENGTH = 4096
"""A limit that no model meets by chance is enforced, but isn't worth room in its context."""


def enum_names(enum: EnumDescriptor) -> list[str]:
    """An enum's values as JSON shows them."""
    prefix = f"{snake_case(enum.name)}_"
    return [value.name.lower().removeprefix(prefix) for value in enum.values]


class Schemas:
    """Arguments carry their descriptions and rules. Results, to keep the list small, only types."""

    def __init__(self, contract: Contract, *, arguments: bool) -> None:
        self._contract = contract
        self._arguments = arguments

    def message(self, message: Descriptor, outer: tuple[str, ...] = ()) -> Schema:
        if message.full_name == TIMESTAMP:
            return {"type": "string", "format": "date-time"}
        if message.full_name == VALUE:
            # The dialect needs a type, so a Value that isn't in a map must hold an object.
            return {"type": "object"}
        if message.full_name in outer:
            raise ContractError(
                f"{message.full_name} contains itself, which a tool's schema can't express; "
                "free-form data goes in a map<string, Value>"
            )
        if not self._arguments and len(outer) == _DEEPEST_RESULT:
            return {"type": "object"}
        rules = {field: self._contract.option(field, "rules") for field in message.fields}
        shown = [field for field in message.fields if not rules[field].grpc_only]
        path = (*outer, message.full_name)
        schema: Schema = {
            "type": "object",
            "properties": {field.name: self._field(field, rules[field], path) for field in shown},
        }
        if self._arguments:
            if required := [field.name for field in shown if rules[field].required]:
                schema["required"] = required
            schema["additionalProperties"] = False
        return schema

    def _field(self, field: FieldDescriptor, rules: Any, outer: tuple[str, ...]) -> Schema:
        schema: Schema
        if value := map_value(field):
            schema = {"type": "object"}
            if not (value.message_type and value.message_type.full_name == VALUE):
                schema["additionalProperties"] = self._single(value, rules, outer)
        elif field.is_repeated:
            schema = {"type": "array", "items": self._single(field, rules, outer)}
            if self._arguments and rules.HasField("max_items"):
                schema["maxItems"] = rules.max_items
        else:
            schema = self._single(field, rules, outer)
        if self._arguments:
            schema["description"] = self._contract.summary(field.full_name)
        return schema

    def _single(self, field: FieldDescriptor, rules: Any, outer: tuple[str, ...]) -> Schema:
        if field.message_type:
            return self.message(field.message_type, outer)
        if field.enum_type:
            # The first value means "unspecified", which a caller says by leaving the field out.
            names = enum_names(field.enum_type)
            return {"type": "string", "enum": names[1:] if self._arguments else names}
        schema: Schema = {"type": _JSON_TYPES.get(field.cpp_type, "integer")}
        keywords = {"max_length": "maxLength", "minimum": "minimum", "maximum": "maximum"}
        for rule, keyword in keywords.items():
            if self._arguments and rules.HasField(rule):
                limit = getattr(rules, rule)
                schema[keyword] = int(limit) if limit == int(limit) else limit
        if schema.get("maxLength", 0) >= _GENEROUS_LENGTH:
            del schema["maxLength"]
        return schema
