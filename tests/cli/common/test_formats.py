import pytest
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.cli.common.formats import dollars, exact_dollars, when


def test_times_are_local(berlin):
    assert when("2026-01-31T08:00:59.123456789Z") == "2026-01-31 09:00"
    assert when(Timestamp(seconds=5), seconds=True) == "1970-01-01 01:00:05"
    assert when("9999-12-31T23:59:00Z") == "9999-12-31 23:59+00:00"


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        ("1234.5", "$1,234.50"),
        ("", "$0.00"),
        ("0.014", "$0.01"),
        ("0.003", "$0.003"),
        ("0.0002134", "$0.00021"),
        ("0.00999", "$0.01"),
    ],
)
def test_dollars_have_more_places_only_where_cents_would_hide_them(amount, shown):
    assert dollars(amount) == shown


def test_exact_dollars_lose_no_digit():
    assert exact_dollars("1234.000001") == "$1,234.000001"
