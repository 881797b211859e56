"""The one error tree. Each class is a gRPC status, so an error crosses any channel unchanged."""

from typing import ClassVar


class FerrumError(Exception):
    """A call failed. The message names the cause and, where there is one, the remedy."""

    status: ClassVar[str] = "UNKNOWN"

    def __init__(self, message: str = "", *, field: str = "", reason: str = "") -> None:
        super().__init__(message)
        self.field = field
        """The argument that is at fault, such as `argv[2]`, if the error is about one."""
        self.reason = reason
        """For a program to act on: `budget`, `context`, `rate`, `credit` or `database`."""
        self.retry_after: float | None = None
        """The seconds that whoever refused the call asked to be left alone, if they said."""

    def __str__(self) -> str:
        # A file name that isn't UTF-8 brings surrogates, which neither gRPC nor JSON can carry.
        return super().__str__().encode(errors="backslashreplace").decode()


class InvalidArgumentError(FerrumError):
    """The request is wrong, whatever the state of the system."""

    status = "INVALID_ARGUMENT"


class NotFoundError(FerrumError):
    """Something that the request names doesn't exist."""

    status = "NOT_FOUND"


class PreconditionError(FerrumError):
    """The system isn't in the state that the request needs."""

    status = "FAILED_PRECONDITION"


class UnauthenticatedError(FerrumError):
    """The caller didn't prove who it is."""

    status = "UNAUTHENTICATED"


class PermissionDeniedError(FerrumError):
    """The caller may not do this."""

    status = "PERMISSION_DENIED"


class LimitExceededError(FerrumError):
    """A limit of size, number or rate was passed."""

    status = "RESOURCE_EXHAUSTED"


class DeadlineExceededError(FerrumError):
    """The call's time ran out."""

    status = "DEADLINE_EXCEEDED"


class UnavailableError(FerrumError):
    """Something that the call needs can't be reached; a later try may work."""

    status = "UNAVAILABLE"


class UnimplementedError(FerrumError):
    """The server doesn't offer this method."""

    status = "UNIMPLEMENTED"


class InternalError(FerrumError):
    """A fault in Ferrum itself."""

    status = "INTERNAL"


def error_for(status: str, message: str, field: str = "", reason: str = "") -> FerrumError:
    """The error that a gRPC status name stands for."""
    kinds = {kind.status: kind for kind in FerrumError.__subclasses__()}
    return kinds.get(status, FerrumError)(message, field=field, reason=reason)
