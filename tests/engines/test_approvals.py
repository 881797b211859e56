from contextlib import closing

import pytest

from ferrum.client import CallContext, PermissionDeniedError
from ferrum.client.context import OPERATOR
from ferrum.core.database import Database
from ferrum.engines.approvals import create_approvals, digest_of, latest, record

PERSON = CallContext(principal="token:lead", scopes=frozenset({OPERATOR}))


def test_a_digest_tells_where_one_part_ends():
    things = [("plan", "ab", "c"), ("plan", "a", "bc"), ("merge", "a", "bc"), ("plan", "abc")]
    assert len({digest_of(*thing) for thing in things}) == len(things)


def test_only_a_person_decides_and_the_latest_decision_holds(stored_settings):
    def decide(context, approved):
        database.write_blocking(lambda tx: record(tx, context, "plan", "d", approved=approved))

    with closing(Database(stored_settings, "sample", [create_approvals])) as database:
        decide(PERSON, True)
        decide(PERSON, False)
        with pytest.raises(PermissionDeniedError):
            decide(CallContext(), True)
        approval = database.read_blocking(lambda tx: latest(tx, "plan", "d"))
        assert (approval.approved, approval.decided_by) == (False, "token:lead")
        assert database.read_blocking(lambda tx: latest(tx, "merge", "d")) is None
