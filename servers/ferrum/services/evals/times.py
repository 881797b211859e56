"""Moments as the tables hold them, in microseconds."""

import time

from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.client import InvalidArgumentError


def now() -> int:
    return time.time_ns() // 1000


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
