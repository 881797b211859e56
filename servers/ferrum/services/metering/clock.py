"""Times as the tables keep them: microseconds and days since 1970, in UTC."""

import time
from datetime import UTC, datetime, timedelta

SECOND = 10**6
DAY = 86_400 * SECOND
FIRST, LAST = -(10**7) * DAY, 10**7 * DAY
"""Before and after any time that a request can state."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> int:
    return time.time_ns() // 1000


def moment(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


def first_of_month(day: int) -> int:
    return day - moment(day * DAY).day + 1
