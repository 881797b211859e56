"""What docs/conventions.md promises of every RPC."""

import re
from dataclasses import replace

import pytest
from google.protobuf.descriptor import FieldDescriptor

from ferrum.client import Ferrum, InvalidArgumentError
from ferrum.client.context import OPERATOR, USE
from ferrum.host.registry import SERVERS
from tests.support import make_repository

METHODS = [method for server in SERVERS.values() for method in server.descriptor().methods]
# CloudEvents names the first, and a price or a balance is `as_of` a moment.
OTHER_TIMES = re.compile(r"ferrum\.api\.team\.v1\.Event\.time|.*[._](as_of|since|until)")


def fields_within(message, seen):
    if message and message not in seen and message.full_name.startswith("ferrum."):
        seen.add(message)
        for field in message.fields:
            yield field
            yield from fields_within(field.message_type, seen)


SEEN = set()
FIELDS = [
    field
    for method in METHODS
    for side in (method.input_type, method.output_type)
    for field in fields_within(side, SEEN)
]


def named(pattern):
    found = [field for field in FIELDS if re.fullmatch(pattern, field.name)]
    assert found
    return found


def not_of_type(kind, fields):
    return [field.full_name for field in fields if field.type != kind]


def test_ids_and_money_are_strings():
    fields = named(r"(.*_)?(id|ids|cost|usd|amount|tvl)|cost_.*")
    assert not not_of_type(FieldDescriptor.TYPE_STRING, fields)


def test_waits_and_timeouts_are_seconds_with_fractions():
    fields = named(r"(.*_)?(wait|timeout|lease)(_.*s)?")
    assert all(field.name.endswith("_seconds") for field in fields if not field.message_type)
    assert not not_of_type(FieldDescriptor.TYPE_DOUBLE, fields)


def test_a_moment_is_a_timestamp_whose_name_ends_in_at():
    moments = {f for f in FIELDS if f.message_type and f.message_type.name == "Timestamp"}
    usual = {field for field in moments if not OTHER_TIMES.fullmatch(field.full_name)}
    assert usual == {field for field in named(".*_at") if not field.is_repeated}


@pytest.mark.parametrize(
    ("asked", "answered"), [("page_token", "next_page_token"), ("offset", "next_offset")]
)
def test_a_page_says_where_the_next_begins(asked, answered):
    for method in METHODS:
        takes, gives = method.input_type.fields_by_name, method.output_type.fields_by_name
        assert (asked in takes) == (answered in gives), method.full_name
        assert "page_size" not in takes, method.full_name


LISTINGS = [
    (name, method)
    for name, server in SERVERS.items()
    for method in server.descriptor().methods
    if method.name.startswith("List") and "page_token" in method.input_type.fields_by_name
]


async def test_every_listing_has_a_limit_and_refuses_a_made_up_token_alike(
    dispatcher, context, workspace
):
    make_repository(workspace, {})
    ferrum = Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR})))
    for server, method in LISTINGS:
        call = getattr(
            getattr(ferrum, server), re.sub("(?<=.)([A-Z])", r"_\1", method.name).lower()
        )
        which = {"name": "skill"} if method.name == "ListFeedback" else {}
        with pytest.raises(InvalidArgumentError, match="'next' is no page token") as refused:
            await call(limit=1, page_token="next", **which)
        assert refused.value.field == "page_token"
