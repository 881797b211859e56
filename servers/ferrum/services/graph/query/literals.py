"""Numbers, strings and names, as they are written."""

import math
import re

from lark import Token

from ferrum.services.graph.query.errors import QueryError, Reason

_INTEGER = re.compile(r"0|[1-9][0-9]*|0x[0-9a-f]+|0o[0-7]+", re.IGNORECASE)
_FLOAT = re.compile(r"[0-9]*\.[0-9]+(e[-+]?[0-9]+)?|[0-9]+e[-+]?[0-9]+", re.IGNORECASE)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPED = dict(zip("\\'\"`bfnrt", "\\'\"`\b\f\n\r\t", strict=True))
_MAX_DIGITS = 64


def number(token: Token) -> int | float:
    """An integer may yet be too large: that depends on its sign."""
    if _INTEGER.fullmatch(token):
        if len(token) > _MAX_DIGITS:
            raise QueryError(Reason.INTEGER_OVERFLOW, "integers have 64 bits", token.start_pos)
        return int(token, 0)
    if not _FLOAT.fullmatch(token):
        raise QueryError(
            Reason.INVALID_NUMBER_LITERAL,
            "this isn't a number; write it like 12, 1.5, 1e9, 0x1F or 0o17",
            token.start_pos,
        )
    if math.isinf(value := float(token)):
        raise QueryError(Reason.FLOATING_POINT_OVERFLOW, "the number is too large", token.start_pos)
    return value


def string(token: Token) -> str:
    def unescaped(escape: re.Match[str]) -> str:
        if len(code := escape[1]) > 1:
            return chr(int(code[1:], 16))
        if code in "uU":
            raise ValueError(code)
        # As in '\d+', which is meant for a regular expression.
        return _ESCAPED.get(code, escape[0])

    try:
        text = _ESCAPE.sub(unescaped, token[1:-1])
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except (ValueError, OverflowError):
        raise QueryError(
            Reason.INVALID_UNICODE_LITERAL,
            r"the string has a \u that isn't a character; write it like \u00e9, or \\u for itself",
            token.start_pos,
        ) from None


def name(text: str) -> str:
    return text[1:-1].replace("``", "`") if text.startswith("`") else str(text)
