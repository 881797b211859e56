"""Moments as the tables hold them: microseconds since 1970."""

import time

from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.client import InvalidArgumentError


def now(plus_seconds: float = 0) -> int:
    return time.time_ns() // 1000 + int(plus_seconds * 1e6)


def microseconds(moment: Timestamp, field: str) -> int:
    try:
        moment.ToDatetime()
    except (ValueError, OverflowError):
        raise InvalidArgumentError(
            f"`{field}` must be a time in the years 1 to 9999", field=field
        ) from None
    return moment.ToMicroseconds()


def timestamp(time_us: int) -> Timestamp:
    return Timestamp(seconds=time_us // 10**6, nanos=time_us % 10**6 * 1000)
