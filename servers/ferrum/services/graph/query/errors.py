"""What is wrong with a query, and where."""

from enum import Enum, auto

from ferrum.client import InvalidArgumentError

_EXCERPT = 60


class Reason(Enum):
    """The kinds of fault that the language's specification tells apart, and two of our own."""

    AMBIGUOUS_AGGREGATION_EXPRESSION = auto()
    COLUMN_NAME_CONFLICT = auto()
    CREATING_VAR_LENGTH = auto()
    DELETE_CONNECTED_NODE = auto()
    DELETED_ENTITY_ACCESS = auto()
    DIFFERENT_COLUMNS_IN_UNION = auto()
    DIVISION_BY_ZERO = auto()
    FLOATING_POINT_OVERFLOW = auto()
    INTEGER_OVERFLOW = auto()
    INVALID_AGGREGATION = auto()
    INVALID_ARGUMENT_TYPE = auto()
    INVALID_ARGUMENT_VALUE = auto()
    INVALID_CLAUSE_COMPOSITION = auto()
    INVALID_DELETE = auto()
    INVALID_NUMBER_LITERAL = auto()
    INVALID_NUMBER_OF_ARGUMENTS = auto()
    INVALID_PARAMETER_USE = auto()
    INVALID_PROPERTY_TYPE = auto()
    INVALID_RELATIONSHIP_PATTERN = auto()
    INVALID_UNICODE_CHARACTER = auto()
    INVALID_UNICODE_LITERAL = auto()
    MAP_ELEMENT_ACCESS_BY_NON_STRING = auto()
    MERGE_READ_OWN_WRITES = auto()
    MISSING_PARAMETER = auto()
    NEGATIVE_INTEGER_ARGUMENT = auto()
    NESTED_AGGREGATION = auto()
    NO_EXPRESSION_ALIAS = auto()
    NO_SINGLE_RELATIONSHIP_TYPE = auto()
    NO_VARIABLES_IN_SCOPE = auto()
    NON_CONSTANT_EXPRESSION = auto()
    NUMBER_OUT_OF_RANGE = auto()
    RELATIONSHIP_UNIQUENESS_VIOLATION = auto()
    REQUIRES_DIRECTED_RELATIONSHIP = auto()
    UNDEFINED_VARIABLE = auto()
    UNEXPECTED_SYNTAX = auto()
    UNKNOWN_FUNCTION = auto()
    UNSUPPORTED = auto()
    VARIABLE_ALREADY_BOUND = auto()
    VARIABLE_TYPE_CONFLICT = auto()


class QueryError(InvalidArgumentError):
    """The query is wrong, or was given values that it can't work with."""

    def __init__(self, reason: Reason, message: str, at: int | None = None) -> None:
        super().__init__(message, field="query")
        self.fault = reason
        self.at = at
        """Where in the query's text, if the fault is in one place."""

    def placed_in(self, text: str) -> "QueryError":
        """The same error, with its line and column and a pointer below them."""
        if self.at is None:
            return self
        line, start = text.count("\n", 0, self.at) + 1, text.rfind("\n", 0, self.at) + 1
        before = text[max(start, self.at - _EXCERPT) : self.at]
        after = text[self.at : self.at + _EXCERPT].partition("\n")[0]
        excerpt = "".join(c if c.isprintable() else " " for c in before + after).rstrip()
        place = f"line {line}, column {self.at - start + 1}"
        return QueryError(
            self.fault, f"{place}: {self}\n  {excerpt}\n  {' ' * len(before)}^", self.at
        )
