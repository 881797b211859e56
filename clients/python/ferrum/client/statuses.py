"""Errors as gRPC carries them: a `google.rpc.Status` with typed details."""

from google.protobuf.message import DecodeError
from google.rpc import code_pb2, error_details_pb2, status_pb2  # type: ignore[import-untyped]

from ferrum.client.errors import FerrumError, error_for

DETAILS_KEY = "grpc-status-details-bin"
_DOMAIN = "ferrum"
_YEAR_SECONDS = 365 * 86400


def to_status(error: FerrumError, message: str, trace_id: str) -> bytes:
    status = status_pb2.Status(code=code_pb2.Code.Value(error.status), message=message)
    info = error_details_pb2.ErrorInfo(reason=error.status, domain=_DOMAIN)
    if trace_id:
        info.metadata["trace_id"] = trace_id
    if error.reason:
        info.metadata["reason"] = error.reason
    status.details.add().Pack(info)
    if error.field:
        request = error_details_pb2.BadRequest()
        request.field_violations.add(field=error.field[:200], description=message[:200])
        status.details.add().Pack(request)
    if error.retry_after is not None:
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(round(min(error.retry_after, _YEAR_SECONDS) * 1000))
        status.details.add().Pack(retry)
    return bytes(status.SerializeToString())


def from_status(details: bytes) -> FerrumError | None:
    """The error that Ferrum sent, or None if the status is someone else's."""
    info = error_details_pb2.ErrorInfo()
    request = error_details_pb2.BadRequest()
    retry = error_details_pb2.RetryInfo()
    try:
        status = status_pb2.Status.FromString(details)
        for detail in status.details:
            for known in (info, request, retry):
                detail.Unpack(known)  # only into its own type
    except DecodeError:
        return None
    if info.domain != _DOMAIN:
        return None
    field = request.field_violations[0].field if request.field_violations else ""
    error = error_for(info.reason, status.message, field, info.metadata.get("reason", ""))
    if retry.HasField("retry_delay"):
        error.retry_after = retry.retry_delay.ToMilliseconds() / 1000
    return error
