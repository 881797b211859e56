"""Why a token is not accepted."""

from ferrum.client import PreconditionError

INVALID_CREDENTIAL = "invalid_credential"
"""The token can't be trusted."""
INVALID_MANDATE = "invalid_mandate"
"""The mandate is sound, and doesn't authorise this."""
UNRESOLVED = "unresolved_constraint"
"""The verifier can't tell. The person may be asked instead."""


class RefusedError(PreconditionError):
    """`reason` names the check that failed, and `code` is the protocol's error for a receipt."""

    def __init__(self, reason: str, message: str, code: str = INVALID_CREDENTIAL) -> None:
        super().__init__(message, reason=reason)
        self.code = code

    def __reduce__(self) -> tuple[type["RefusedError"], tuple[str, str, str]]:
        return type(self), (self.reason, str(self), self.code)


def quoted(value: object, most: int = 200) -> str:
    """Somebody else's text, such that it can't pass for ours or move a terminal's cursor."""
    text = str(value)
    shown = "".join(c if c.isprintable() and c not in '"\\' else _escaped(c) for c in text[:most])
    return f'"{shown}"…' if len(text) > most else f'"{shown}"'


def _escaped(character: str) -> str:
    return '\\"' if character == '"' else ascii(character)[1:-1]
