import json

import pytest

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.services.team.record import SetbackError
from ferrum.services.team.roles import replies
from tests.services.team.support import plan


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("Sure! First I would", "isn't JSON"),
        ({"steps": [{"key": "a"}]}, "required property"),
        (plan(), "1 to 20 steps"),
        (plan("a", "A"), "a key of its own"),
        (plan(("a", "z")), "no step's key"),
        (plan(("a", "b"), ("b", "a")), "wait for each other"),
    ],
)
def test_a_bad_plan_is_told_its_fault(reply, fault):
    with pytest.raises(replies.MalformedError, match=fault):
        replies.parse(reply if isinstance(reply, str) else json.dumps(reply), replies.PLAN)


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ('Post {"text": "Hi"} to it.', 'Post {"text": "Hi"} to it.'),
        ('```json\n{"text": "Hi"}\n```', "Hi"),
    ],
)
def test_a_section_is_told_from_what_wraps_it(reply, text):
    assert replies.parse(reply, replies.SECTION) == {"text": text}


@pytest.mark.parametrize(
    ("reason", "failure"), [("budget", pb.FAILURE_BUDGET), ("", pb.FAILURE_ENVIRONMENT)]
)
def test_an_error_in_place_of_a_reply_is_a_setback(reason, failure):
    with pytest.raises(SetbackError, match="it is spent") as caught:
        replies.parse(json.dumps({"error": "it is spent", "reason": reason}), replies.SECTION)
    assert caught.value.failure == failure
